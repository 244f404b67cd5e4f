#!lua flags=allow-oom
-- Publishes an app's catalog, unless that very catalog was published before and `force` is off.
-- Arguments: version, force, names and definitions in turn, the event. Returns 1 if published.
local VERSIONS_KEPT = 1000
local version, force, entries, event = unpack(input)
local versions = prefix .. 'catalog_versions'
local seen = call('ZADD', versions, now_text, version) == 0
call('ZREMRANGEBYRANK', versions, 0, -VERSIONS_KEPT - 1)
if seen and not force then return 0 end
for i = 1, #entries, 2 do call('HSET', prefix .. 'catalog', entries[i], entries[i + 1]) end
emit('events', 'registered', event)
return 1
