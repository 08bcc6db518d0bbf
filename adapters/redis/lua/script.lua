-- Gives the application's script a server whose calls keep to the slot: to KEYS, and to the hash tags of those and
-- of the routed key. A write to another slot would go unmarked, and a move would lose it.
local function tag(key)
  local inside = scheme:find('+tags/', 1, true) and key:match('{([^}]*)}')
  return inside ~= '' and inside or key
end

local allowed = {[tag(routed)] = true}
for _, key in ipairs(KEYS) do
  allowed[tag(key)] = true
end

local function reachesFar(name, args)
  for _, rule in ipairs(FAR_REACHING[name] or {}) do
    local from, option, part = unpack(rule)
    if option == '' then
      return true
    end
    for i = from + 1, #args - 1 do
      if tostring(args[i]):lower() == option and tostring(args[i + 1]):find(part, 1, true) then
        return true
      end
    end
  end
end

local reads = {pfcount = false} -- called read-only, but it stores its result in the value
local function onlyReads(name)
  if reads[name] == nil then
    reads[name] = false
    for _, flag in ipairs(redis.call('COMMAND', 'INFO', name)[1][3]) do
      reads[name] = reads[name] or flag.ok == 'readonly'
    end
  end
  return reads[name]
end

local function checked(call)
  return function(...)
    local args = {...}
    local name = tostring(args[1]):lower()
    if reachesFar(name, args) then
      error({err = 'ERR the script reaches beyond KEYS with ' .. name})
    end
    local keys = redis.pcall('COMMAND', 'GETKEYS', ...)
    if keys.err then -- it has no keys, unless the server will not tell, and then this fails
      redis.call('COMMAND', 'GETKEYS', 'GET', 'key')
    end
    for _, key in ipairs(keys) do
      if not allowed[tag(key)] or key:find('__sharding__:', 1, true) == 1 then
        error({err = 'ERR the script uses a key that has no hash tag of the call and is not in KEYS: ' .. key})
      end
    end
    if tracked and keys[1] and not onlyReads(name) then
      return tracked(call, name, args, keys)
    end
    return call(...)
  end
end
server = setmetatable({call = checked(redis.call), pcall = checked(redis.pcall)}, {__index = redis})
