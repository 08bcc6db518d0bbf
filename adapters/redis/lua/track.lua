-- Defines tracked. A script that fails keeps its earlier writes, so a change is marked before it is made.
-- Marking too much does no harm.
local log = CHANGES .. fence:sub(1, -2)

-- An entry of the log says what changed: the whole key (k), an element (e), or the expiry, given the old one (x).
local function mark(key, tag, details)
  local version = redis.call('INCRBY', VERSION, #details)
  local head, entries = slot .. ' ' .. #key .. ' ' .. key .. tag, {}
  for i, detail in ipairs(details) do
    entries[#entries + 1] = version - #details + i
    entries[#entries + 1] = head .. detail
    if #entries == 1000 or i == #details then
      redis.call('ZADD', log, unpack(entries))
      entries = {}
    end
  end
  redis.call('ZADD', MARKED, slot, slot)
  redis.call('HSET', MARKS .. slot, key, version)
end

-- Lua and Redis write a number differently, and the element is what Redis makes of it.
local function text(arg)
  return type(arg) == 'string' and arg or redis.call('COMMAND', 'GETKEYS', 'GET', arg)[1]
end

-- Picks every step-th argument after the key, counting back from the last but skip.
local function every(step, skip)
  return function(args)
    local picked = {}
    for i = #args - skip, 3, -step do
      picked[#picked + 1] = text(args[i])
    end
    return picked
  end
end

local function range(command)
  return function(args)
    return redis.pcall(command, unpack(args, 2))
  end
end

local function ends(command)
  return function(args)
    return redis.pcall(command, args[2], 0, math.max(tonumber(args[3]) or 1, 1) - 1)
  end
end

-- The commands that change only some elements, each with a way to find those beforehand.
local all, seconds, firsts = every(1, 0), every(2, 0), every(2, 1)
local ELEMENTS = {
  hset = firsts, hmset = firsts, hsetnx = firsts, hincrby = firsts, hincrbyfloat = firsts, hdel = all,
  hsetex = all, hgetex = all, hgetdel = all, hpersist = all, hexpire = all, hpexpire = all, hexpireat = all, hpexpireat = all,
  sadd = all, srem = all, smove = seconds, spop = function() return {''} end,
  zadd = seconds, zincrby = seconds, zrem = all, geoadd = every(3, 0), zpopmin = ends('ZRANGE'), zpopmax = ends('ZREVRANGE'),
  zremrangebyscore = range('ZRANGEBYSCORE'), zremrangebylex = range('ZRANGEBYLEX'), zremrangebyrank = range('ZRANGE'),
}

-- A small key goes whole. So does one that is missing, since its copy may not have expired yet.
local function isLarge(key)
  local command = COUNT[redis.pcall('TYPE', key).ok or '']
  local count = command and redis.pcall(command, key)
  return type(count) == 'number' and count > FEW_ELEMENTS
end

-- Returns the tag and details of what a command will change in a large key, or nothing if that cannot be known.
local function changes(name, args, key)
  if ELEMENTS[name] then
    local elements = ELEMENTS[name](args)
    return not elements.err and 'e', elements
  end
  local expiry = redis.pcall('PEXPIRETIME', key)
  return type(expiry) == 'number' and 'x', {type(expiry) == 'number' and string.format('%.0f', math.min(expiry, 2 ^ 53))}
end

-- SPOP alone chooses its elements as it runs. A script that speaks RESP3 gets them as a set.
local function popped(reply)
  local members = type(reply) == 'table' and reply or {reply or nil}
  if members.set then
    members = {}
    for member in pairs(reply.set) do
      members[#members + 1] = member
    end
  end
  return members
end

function tracked(call, name, args, keys)
  if name:find('^[sz]%l+store$') then -- its other keys are only read
    keys = {args[2] and text(args[2])}
  end
  local inPart = ELEMENTS[name] or name == 'persist' or name:find('^p?expire$') or name:find('^p?expireat$')
  local tag, details
  for _, key in ipairs(keys) do
    tag = nil
    if inPart and isLarge(key) then
      tag, details = changes(name, args, key)
    end
    if not tag then
      mark(key, 'k', {''})
    elseif #details > 0 then
      mark(key, tag, details)
    end
  end
  local reply = call(unpack(args))
  if tag and name == 'spop' and #popped(reply) > 0 then
    mark(keys[1], 'e', popped(reply))
  end
  return reply
end

-- A script that can get round the guard may write its KEYS unseen.
if OPAQUE then
  for _, key in ipairs(KEYS) do
    mark(key, 'k', {''})
  end
end
