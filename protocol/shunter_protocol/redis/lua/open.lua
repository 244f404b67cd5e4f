#!lua flags=allow-oom
-- Marks a new namespace with its format.
-- Arguments: format, a random epoch. Returns the namespace's format and epoch.
if call('HSETNX', KEYS[1], 'format', input[1]) == 1 then call('HSET', KEYS[1], 'epoch', input[2]) end
return call('HMGET', KEYS[1], 'format', 'epoch')
