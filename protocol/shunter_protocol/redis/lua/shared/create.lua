local function key_of(submission)
  if submission.key or submission.resolved then return submission.key ~= '' and submission.key end
  local definition = call('HGET', prefix .. 'catalog', submission.task)
  local declared = definition and cjson.decode(definition).options.key
  return declared ~= '' and declared
end

-- The task that waits with this key, if there is one.
local function join_by_key(index, reply_to)
  local holder = call('HGET', prefix .. 'keys', index)
  if not holder then return nil end
  local state, forward, names = unpack(call('HMGET', TASK .. holder, 'state', 'forward', 'reply_to'))
  if state ~= 'waiting' or forward then return nil end
  if reply_to and not string.find(' ' .. (names or '') .. ' ', ' ' .. reply_to .. ' ', 1, true) then
    call('HSET', TASK .. holder, 'reply_to', names and names .. ' ' .. reply_to or reply_to)
  end
  return holder
end

local function unknown_parent(submission)
  for id, parents in pairs(submission.parents) do
    local unknown = call('EXISTS', TASK .. id) == 0 and first_unknown(parents)
    if unknown then return unknown end
  end
end

local function discard_uploads(submission)
  for _, arguments in ipairs(submission.arguments) do
    if type(arguments) == 'table' then call('UNLINK', arguments[1]) end
  end
end

-- Makes the tasks of a submission whose ids are new, and tells the scheduler on `stream`.
-- Returns how many it made. An id that joins another task by key is added to `joins` with it.
local function create(submission, stream, joins)
  local key = key_of(submission)
  local index = key and submission.task .. ' ' .. key
  local kinds, made = {{}, {}, {}, {}}, 0  -- plain, bulky, gated, both
  -- Random ids can exist only if this is a repeat, and then the first does.
  local all_new = submission.has_random_ids and not key
    and call('EXISTS', TASK .. submission.ids[1]) == 0
  for i, id in ipairs(submission.ids) do
    local hash, arguments, parents = TASK .. id, submission.arguments[i], submission.parents[id]
    local uploaded, exists = type(arguments) == 'table', not all_new and call('EXISTS', hash) == 1
    -- The waiting task could start before these parents have ended.
    local holder = key and not exists and not parents and join_by_key(index, submission.reply_to)
    if exists or holder then
      if uploaded then call('UNLINK', arguments[1]) end
      if holder then table.insert(joins, {id, holder}) end
    else
      if uploaded then
        adopt_upload(arguments[1], prefix .. 'args:' .. id)
        call('HSET', hash, 'state', 'waiting', 'submitted_at', now_text, unpack(submission.fields))
      else
        call('HSET', hash, 'state', 'waiting', 'submitted_at', now_text, 'args', arguments,
          unpack(submission.fields))
      end
      if parents then
        link(id, parents)
        call('PERSIST', prefix .. 'parents:' .. id)
        call('HSET', hash, 'blocked', 0)
      end
      if key then
        call('HSET', prefix .. 'keys', index, id)
        call('HSET', hash, 'blocked', 0, 'watched', 1, 'key', key)
      end
      table.insert(kinds[(uploaded and 2 or 1) + ((parents or key) and 2 or 0)], id)
      made = made + 1
    end
  end
  for kind, ids in ipairs(kinds) do
    if #ids > 0 then
      emit(stream, 'submitted', cmsgpack.pack({
        task = submission.task, resolved = submission.resolved, due_at = submission.due_at,
        gated = kind > 2,
        bundle = {
          ids = ids, options = submission.options, first_at = now, last_at = now,
          bulky = kind % 2 == 0,
        },
      }))
    end
  end
  count(nil, 'waiting', made)
  return made
end
