-- Runs before the application's command or script, and takes its own arguments off the end of ARGV.
local sampled = table.remove(ARGV) == '1'
local writes = table.remove(ARGV) == '1'
local routed = table.remove(ARGV)
local slot = table.remove(ARGV)
local scheme = table.remove(ARGV)
local fence = fences(scheme, slot, slot)
local state = fence:sub(WIDTH)
if state ~= 'S' and state ~= 'T' then
  return refusal(scheme, slot)
end

-- While somebody measures the load, calls are counted by the second. One that may not write goes uncounted.
if sampled and redis.call('GETRANGE', '__sharding__:measuring', 0, 0) ~= '' then
  pcall(function()
    local calls = '__sharding__:calls:' .. redis.call('TIME')[1]
    redis.call('ZINCRBY', calls, 1, routed)
    redis.call('PEXPIRE', calls, 10000)
  end)
end

-- Under Tracking, this runs a command that may write and marks what it changes.
local tracked
