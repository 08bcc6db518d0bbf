-- Holds the application's script to the keys in KEYS. A write to another would go unmarked, and a move would lose it.
local redis = redis
do
  local real, declared = redis, {}
  for _, key in ipairs(KEYS) do
    declared[key] = true
  end
  local WIDE = {select = true, swapdb = true, flushdb = true, flushall = true, keys = true, scan = true, randomkey = true, move = true}

  -- Whether args, from an index on, have an option whose value contains part.
  local function has(args, from, option, part)
    for i = from, #args - 1 do
      if tostring(args[i]):lower() == option and tostring(args[i + 1]):find(part, 1, true) then
        return true
      end
    end
  end

  local function checked(call)
    return function(command, ...)
      local name = tostring(command):lower()
      if WIDE[name] or name == 'copy' and has({...}, 3, 'db', '')
        or (name == 'sort' or name == 'sort_ro') and (has({...}, 2, 'by', '*') or has({...}, 2, 'get', '*')) then
        error({err = 'ERR the script reaches beyond KEYS with ' .. name})
      end
      local keys = real.pcall('COMMAND', 'GETKEYS', command, ...)
      if keys.err then -- it has no keys, unless the server will not tell, and then this fails
        real.call('COMMAND', 'GETKEYS', 'GET', 'key')
      end
      for _, key in ipairs(keys) do
        if not declared[key] then
          error({err = 'ERR the script uses a key that is not in KEYS: ' .. key})
        end
      end
      return call(command, ...)
    end
  end
  redis = setmetatable({call = checked(real.call), pcall = checked(real.pcall)}, {__index = real})
end
local server = redis
