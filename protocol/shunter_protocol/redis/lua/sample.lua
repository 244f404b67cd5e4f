#!lua flags=allow-oom
-- Adds one sample to the history and to the timeline, if the caller still leads.
-- Arguments: token, the sample's fields, its length in ms, what each worker ran as JSON.
local HISTORY_KEPT, TIMELINE_KEPT = 1800, 150
local token, fields, span_ms, ran = unpack(input)
if call('HGET', prefix .. 'leader', 'token') ~= token then return end
local waiting, running = unpack(call('HMGET', prefix .. 'counts', 'waiting', 'running'))
call('XADD', prefix .. 'history', 'MAXLEN', HISTORY_KEPT, '*',
  'span_ms', span_ms, 'waiting', waiting or 0, 'running', running or 0, unpack(fields))
call('XADD', prefix .. 'timeline', 'MAXLEN', TIMELINE_KEPT, '*', 'span_ms', span_ms, 'workers', ran)
