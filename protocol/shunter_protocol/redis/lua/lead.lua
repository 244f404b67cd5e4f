#!lua flags=allow-oom
-- Takes the lead if it is free, or gives it up when the lease is 0.
-- Arguments: name, a new token, this scheduler's earlier token, the lease in ms, its placement policy.
-- Returns the time if the caller now leads, else nil.
local name, token, earlier_token, lease_ms, placement = unpack(input)
local LEADER = prefix .. 'leader'
local holder = call('HGET', LEADER, 'token')
if holder and holder ~= earlier_token and holder ~= token then return false end
call('HSET', LEADER, 'name', name, 'token', token, 'commit', 0, 'since', now_text,
  'placement', placement)
call('PEXPIRE', LEADER, lease_ms)
return now
