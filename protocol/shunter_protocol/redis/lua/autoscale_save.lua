#!lua flags=allow-oom
-- Renews the autoscaler's lease, or ends it when that is 0, and makes its writes.
-- Arguments: its token, the lease in ms, changes as {'workers' or 'pools', name, record or false},
-- and events for the scheduler as {type, body}.
-- Returns 1, or nil and writes nothing if the token is out of date.
local token, lease_ms, changes, events = unpack(input)
local LEASE = prefix .. 'autoscaler'
if call('HGET', LEASE, 'token') ~= token then return false end
for _, change in ipairs(changes) do
  local key, field, record = LEASE .. '_' .. change[1], change[2], change[3]
  if record then call('HSET', key, field, record) else call('HDEL', key, field) end
end
for _, event in ipairs(events) do emit('events', event[1], event[2]) end
call('PEXPIRE', LEASE, lease_ms)
return 1
