#!lua flags=allow-oom
-- A SET that works when Redis is full. Arguments: key, payload, lifetime in ms.
return call('SET', input[1], input[2], 'PX', input[3])
