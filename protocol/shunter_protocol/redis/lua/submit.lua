#!lua
-- Makes tasks. Redis refuses it when it is full.
-- Arguments: submissions, the backlog limit (0: none), whether a WAIT follows.
-- Returns 1, or 0 and makes none when the limit would be passed.
-- uses: create
local submissions, limit = input[1], input[2]
if limit > 0 then
  local new = 0
  for _, submission in ipairs(submissions) do
    for _, id in ipairs(submission.ids) do new = new + 1 - call('EXISTS', TASK .. id) end
  end
  if new > 0 and new + (call('HGET', prefix .. 'counts', 'waiting') or 0) > limit then
    for _, submission in ipairs(submissions) do
      for _, arguments in ipairs(submission.arguments) do
        if type(arguments) == 'table' then call('UNLINK', arguments[1]) end
      end
    end
    return 0
  end
end
for _, submission in ipairs(submissions) do create(submission, 'submit') end
-- A repeat writes nothing new, and WAIT covers only what its own connection wrote.
if input[3] then call('HSET', KEYS[1], 'replicated_at', now_text) end
return 1
