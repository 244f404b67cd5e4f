#!lua flags=allow-oom
-- Passes an operator's or a producer's event to the scheduler, and records a pause at once.
-- Arguments: the event's type and body, and for a pause, SADD or SREM and what it is of.
local kind, body, change, what = unpack(input)
if change then call(change, prefix .. 'paused', what) end
emit('events', kind, body)
