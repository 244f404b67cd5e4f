#!lua flags=allow-oom
-- Arguments: ids. Returns each task's state afterwards, nil if it is unknown.
-- uses: finish cancel
return cancel(input[1])
