-- Runs before the application's command or script, and takes its own arguments off the end of ARGV.
-- A script that fails keeps its earlier writes, so keys are marked before anything is written.
local writes = table.remove(ARGV) == '1'
local slot = table.remove(ARGV)
local scheme = table.remove(ARGV)
local state = fences(scheme, slot, slot):sub(WIDTH)
if state ~= 'S' and state ~= 'T' then
  return refusal(scheme, slot)
end
if writes and state == 'T' and #KEYS > 0 then
  local version = redis.call('INCR', VERSION)
  redis.call('ZADD', MARKED, slot, slot)
  for _, key in ipairs(KEYS) do
    redis.call('HSET', MARKS .. slot, key, version)
  end
end
