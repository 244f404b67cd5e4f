-- A task's parents are a sorted set, scored by how each stands, so the lowest score decides.
local FAILED, OPEN, DONE = 0, 1, 2
local STANDING = {waiting = OPEN, running = OPEN, succeeded = DONE}

local function standing_of(id)
  return STANDING[call('HGET', TASK .. id, 'state')] or FAILED
end

local function first_unknown(ids)
  for _, id in ipairs(ids) do
    if call('EXISTS', TASK .. id) == 0 then return id end
  end
end

local function link(child, parents)
  for _, parent in ipairs(parents) do
    if call('ZADD', prefix .. 'parents:' .. child, standing_of(parent), parent) == 1 then
      call('RPUSH', prefix .. 'children:' .. parent, child)
      watch(parent)
    end
  end
end
