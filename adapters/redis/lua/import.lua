-- Deletes KEYS and then runs commands. Its arguments are the batch's number, that of the batch before it if the mover
-- asks, and the commands, each after its length. Those in lower case are not Redis's, and come only in a patch.
local refused = check(true)
if refused then
  return refused
end
local call = redis.call
local seq, expected = ARGV[OWN], tonumber(ARGV[OWN + 1])
if lastBatch(epoch) < expected then
  return forgotten(epoch, expected)
elseif tonumber(seq) <= lastBatch(epoch) then
  return 0
end

-- Each of these returns what is wrong, if anything.
local own, verifying = {}, false

function own.verify()
  verifying = true
end

-- A key of another kind is out of date, and is marked to be sent whole.
function own.retype(key, kind)
  if call('TYPE', key).ok ~= kind then
    call('UNLINK', key)
  end
end

-- Ends a key's patch. The copy may have had an earlier expiry, and is whole only until then.
function own.settle(key, kind, count, expiry, wholeUntil)
  local time = call('TIME')
  local now = time[1] * 1000 + time[2] / 1000
  if expiry ~= '0' and tonumber(expiry) <= now then
    call('UNLINK', key)
  elseif wholeUntil ~= '0' and tonumber(wholeUntil) <= now then
    return 'expired here before its new expiry came'
  elseif count ~= '-1' and call(COUNT[kind], key) ~= tonumber(count) and not (kind == 'hash' and fieldsExpire()) then
    return 'has ' .. call(COUNT[kind], key) .. ' elements, not ' .. count .. ': it was evicted, or written without the guard'
  elseif expiry == '0' then
    call('PERSIST', key)
  else
    call('PEXPIREAT', key, expiry)
  end
end

-- How many arguments each element takes in a command, and a test that it reads back as it was written.
local WRITTEN = {
  HSET = {2, function(key, field, value) return call('HGET', key, field) == value end},
  HDEL = {1, function(key, field) return not call('HGET', key, field) end},
  SADD = {1, function(key, member) return call('SISMEMBER', key, member) == 1 end},
  SREM = {1, function(key, member) return call('SISMEMBER', key, member) == 0 end},
  ZADD = {2, function(key, score, member) return tonumber(call('ZSCORE', key, member) or '') == tonumber(score) end},
  ZREM = {1, function(key, member) return not call('ZSCORE', key, member) end},
}

local function readsBack(first, last)
  local name, key = ARGV[first], ARGV[first + 1]
  if WRITTEN[name] then
    local width, test = unpack(WRITTEN[name])
    for i = first + 2, last, width do
      if not test(key, ARGV[i], ARGV[i + 1]) then
        return false
      end
    end
  elseif name == 'RPUSH' then
    for i, item in ipairs(call('LRANGE', key, first + 1 - last, -1)) do
      if item ~= ARGV[first + 1 + i] then
        return false
      end
    end
  elseif name == 'SET' then -- unless it has expired
    return (call('GET', key) or ARGV[first + 2]) == ARGV[first + 2]
  elseif name == 'MSET' then
    for i = first + 1, last, 2 do
      if call('GET', ARGV[i]) ~= ARGV[i + 1] then
        return false
      end
    end
  end
  return true
end

unlinkKeys()
local at = OWN + 2
while at <= #ARGV do
  local first, last = at + 1, at + ARGV[at]
  local wrong
  if own[ARGV[first]] then
    wrong = own[ARGV[first]](unpack(ARGV, first + 1, last))
  else
    call(unpack(ARGV, first, last))
    wrong = verifying and not readsBack(first, last) and 'does not read back as written'
  end
  if wrong then
    return {err = 'SHARDING_MISMATCH key "' .. ARGV[first + 1]:gsub('%c', '?') .. '" ' .. wrong}
  end
  at = last + 1
end

-- Counted last, so that a batch that failed part-way can be sent again.
call('HSET', IMPORTS, epoch, seq)
return 0
