#!lua
-- Stores what a generator yielded together with its checkpoint, and says how much more it may.
-- Arguments: the run's id, its attempt, the number of this batch, submissions, fields for the run.
-- Returns nil if the attempt is stale, or the id of a parent that is unknown. Otherwise: how many
-- more it may yield, how many it has, and how many of those have not ended.
-- uses: edges create
local run, attempt, batch, submissions, fields = unpack(input)
local hash = TASK .. run
local state, current, last_attempt, last_batch, name, schedule = unpack(
  call('HMGET', hash, 'state', 'attempt', 'batch_attempt', 'batch', 'name', 'schedule'))
if state ~= 'running' or tonumber(current) ~= attempt then return false end

-- A parent may have been yielded earlier in this batch, and so not exist yet.
local function unknown_parent_of_batch()
  local coming = {}
  for _, submission in ipairs(submissions) do
    local may_join = key_of(submission)
    for _, id in ipairs(submission.ids) do
      local parents = submission.parents[id]
      for _, parent in ipairs(parents and call('EXISTS', TASK .. id) == 0 and parents or {}) do
        if not coming[parent] and call('EXISTS', TASK .. parent) == 0 then return parent end
      end
      coming[id] = coming[id] or parents or not may_join
    end
  end
end

if last_attempt ~= current or tonumber(last_batch) < batch then
  local unknown = unknown_parent_of_batch()
  if unknown then return unknown end
  local made = 0
  for _, submission in ipairs(submissions) do made = made + create(submission, 'submit', {}) end
  call('HINCRBY', hash, 'yielded', made)
  call('HSET', hash, 'batch_attempt', current, 'batch', batch, unpack(fields))
end

local allowed, yielded, ended = unpack(call('HMGET', hash, 'allowed', 'yielded', 'ended'))
local credit = (allowed or 0) - yielded
for _, each in ipairs({run, name, schedule or run}) do
  if call('SISMEMBER', prefix .. 'paused', 'generator ' .. each) == 1 then credit = 0 end
end
return {credit, tonumber(yielded), yielded - (ended or 0)}
