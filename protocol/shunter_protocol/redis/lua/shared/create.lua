-- Makes the tasks of a submission whose ids are new, and tells the scheduler on `stream`.
-- Returns how many it made.
local function create(submission, stream)
  local small, bulky = {}, {}
  for i, id in ipairs(submission.ids) do
    local key, arguments = TASK .. id, submission.arguments[i]
    local uploaded = type(arguments) == 'table'
    if call('EXISTS', key) == 1 then
      if uploaded then call('UNLINK', arguments[1]) end
    elseif uploaded then
      adopt_upload(arguments[1], prefix .. 'args:' .. id)
      call('HSET', key, 'state', 'waiting', 'submitted_at', now_text, unpack(submission.fields))
      bulky[#bulky + 1] = id
    else
      call('HSET', key, 'state', 'waiting', 'submitted_at', now_text, 'args', arguments,
        unpack(submission.fields))
      small[#small + 1] = id
    end
  end
  for _, ids in ipairs({small, bulky}) do
    if #ids > 0 then
      emit(stream, 'submitted', cmsgpack.pack({
        task = submission.task, resolved = submission.resolved, due_at = submission.due_at,
        bundle = {
          ids = ids, options = submission.options, first_at = now, last_at = now,
          bulky = ids == bulky,
        },
      }))
    end
  end
  count(nil, 'waiting', #small + #bulky)
  return #small + #bulky
end
