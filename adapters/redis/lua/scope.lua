-- Shared by the mover's scripts. ARGV starts with the scheme, the slots (as in "0-99,200"),
-- an epoch as fences hold it, and the letters of one or more states. The script's own arguments follow.
local scheme, slots, epoch, states = unpack(ARGV, 1, 4)
local OWN = 5
local UNFENCED = ('0'):rep(WIDTH - 1) .. 'U'

-- Yields the first and last slot of each run in a list.
local function runs(list)
  local read = list:gmatch('(%d+)%-?(%d*)')
  return function()
    local first, last = read()
    return tonumber(first or ''), tonumber(last or '') or tonumber(first or '')
  end
end

-- Returns the distinct fences of some slots, each with a slot that has it.
local function held(name, list)
  local found, blank = {}, ('\0'):rep(WIDTH)
  for first, last in runs(list) do
    local text = fences(name, first, last)
    if #text < (last - first + 1) * WIDTH then
      found[UNFENCED] = last
    end
    -- Text that starts with its own tail is one fence repeated, as it usually is.
    if text:find(text:sub(WIDTH + 1), 1, true) == 1 then
      text = text:sub(1, WIDTH)
    end
    for at = 1, #text, WIDTH do
      local fence = text:sub(at, at + WIDTH - 1)
      found[fence == blank and UNFENCED or fence] = first + (at - 1) / WIDTH
    end
  end
  return found
end

-- Returns an error unless every slot has the epoch and one of the states. Reading thousands of fences would take
-- longer than a gentle step's work, so a check can be remembered until a fence next changes.
local function check(remember)
  local digest = redis.sha1hex(table.concat(ARGV, ' ', 1, 4))
  if redis.call('HGET', CHECKED, digest) then
    return
  end
  for fence, slot in pairs(held(scheme, slots)) do
    if not fence:find(epoch .. '[' .. states .. ']') then
      return refusal(scheme, slot .. ' is ' .. fence)
    end
  end
  if remember then
    redis.call('HSET', CHECKED, digest, 1)
  end
end

local function lastBatch(of)
  return tonumber(redis.call('HGET', IMPORTS, of) or 0)
end

local function forgotten(of, batch)
  return {err = 'SHARDING_FENCED its last batch is ' .. lastBatch(of) .. ', not ' .. batch}
end

-- A restart may rewind the versions, so one means something only with this.
local function boot()
  return redis.call('INFO', 'server'):match('run_id:(%x+)')
end

local function unmark(slot, key)
  redis.call('HDEL', MARKS .. slot, key)
  if redis.call('EXISTS', MARKS .. slot) == 0 then
    redis.call('ZREM', MARKED, slot)
  end
end

-- Deletes KEYS, in pieces because unpack fails near 8,000 values. Large values are freed in the background.
local function unlinkKeys()
  for from = 1, #KEYS, 1000 do
    redis.call('UNLINK', unpack(KEYS, from, math.min(from + 999, #KEYS)))
  end
end
