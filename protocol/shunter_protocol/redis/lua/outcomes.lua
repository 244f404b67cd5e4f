#!lua flags=no-writes
-- Reads how tasks stand. Arguments: ids.
-- Returns, for each: the result if it succeeded, 1 if it has not finished, 0 if it is unknown,
-- and 2 if the caller must read the rest itself (an error, or a result too large for Lua).
local outcomes = {}
for i, id in ipairs(input[1]) do
  local task = call('HMGET', TASK .. id, 'state', 'result')
  local state = task[1]
  if state == 'waiting' or state == 'running' then
    outcomes[i] = 1
  else
    outcomes[i] = state == 'succeeded' and task[2] or state and 2 or 0
  end
end
return outcomes
