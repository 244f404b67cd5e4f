#!lua flags=allow-oom
-- Stores a record of delays. With no leader nobody is told, since the next one reads the hash.
-- Arguments: the record's field, and its type and body as an event.
local field, kind, body = unpack(input)
call('HSET', prefix .. 'delays', field, body)
if call('EXISTS', prefix .. 'leader') == 1 then emit('events', kind, body) end
