-- Once this has run, the worker can claim and report nothing.
local function remove_worker(worker, reason)
  local name = call('HGET', prefix .. 'worker:' .. worker, 'name')
  call('ZREM', prefix .. 'leases', worker)
  call('HDEL', prefix .. 'workers', name)
  call('UNLINK', prefix .. 'worker:' .. worker, prefix .. 'inbox:' .. worker)
  emit('events', 'worker_left', cmsgpack.pack({worker = worker, name = name, reason = reason}))
end
