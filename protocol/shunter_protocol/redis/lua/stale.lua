#!lua flags=no-writes
-- Arguments: bundles. Returns, for each, the ids that it is no longer valid for.
local stale = {}
for i, bundle in ipairs(input[1]) do
  stale[i] = {}
  for _, id in ipairs(bundle.ids) do
    if not waits_for(bundle, unpack(call('HMGET', TASK .. id, 'state', 'submitted_at', 'attempt')))
    then
      table.insert(stale[i], id)
    end
  end
end
return stale
