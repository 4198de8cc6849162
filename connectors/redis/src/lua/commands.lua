-- The commands of a step. Each can be done again after a failure at any of its calls.
--
-- A table has two sets of keys. `live` has those of its rows. `stale` has those that are still served, but go at the next
-- sweep unless they are written first.

local call = redis.call
local PREFIX = '_plimsoll:'
-- Lua passes no more than 8,000 arguments.
local ARGUMENTS_MAX = 1000
local job = ARGV[2]
-- How many more keys this script may sweep or mark.
local budget = tonumber(ARGV[3])
-- The names that stored steps have for these commands.
local MARK_LIVE, MARK_STALE, MARK_ALL_STALE = 'keep', 'doubt', 'pour'

local function live_set(id)
  return PREFIX .. 'live:' .. job .. ':' .. id
end

local function stale_set(id)
  return PREFIX .. 'stale:' .. job .. ':' .. id
end

-- Reads a header: {'table', id, replaces, source's name, origin, former origins...}. It has origins only if shards share its keys.
local function table_of(command)
  local t = {id = command[2], live = live_set(command[2]), stale = stale_set(command[2])}
  t.replaces, t.source, t.origin, t.origins = command[3] == '1', command[4], command[5], {}
  for i = 5, #command do t.origins[command[i]] = true end
  return t
end

local function origin_of(key)
  local kind = call('TYPE', key).ok
  if kind == 'hash' then return call('HGET', key, '_origin') end
  if kind ~= 'string' then return false end
  local is_json, row = pcall(cjson.decode, call('GET', key))
  return is_json and type(row) == 'table' and type(row._origin) == 'string' and row._origin
end

local function is_another_shards(t, key)
  local origin = t.origin and origin_of(key)
  return origin and not t.origins[origin]
end

-- `plans` has what the batch does before the command at hand, where that is not applied yet:
--
--   marked:ORIGIN    how often it has made that shard's keys stale
--   key:KEY          that count when it wrote the key, and the origin, which is empty if it removed the key
--   swept, swept:N   how many tables it has swept, and their ids

-- The shard whose row a key holds by then, and the count if the batch itself writes it.
local function holder(key, plans)
  local plan = plans and plans.get('key:' .. key)
  if not plan then return origin_of(key) end
  return plan:match('^(.*) (%d+)$')
end

-- Whether another shard's row is stale by then, and so may be overwritten.
local function is_stale_by_then(t, key, origin, written, plans)
  local marked = plans and plans.get('marked:' .. origin)
  if written or marked then return written ~= (marked or '0') end
  local is_of_this_job = origin:sub(1, #t.source) == t.source
  return is_of_this_job and call('SISMEMBER', stale_set(origin:sub(#t.source + 1)), key) == 1
end

local function has_key(id, key)
  return call('SISMEMBER', live_set(id), key) == 1 or call('SISMEMBER', stale_set(id), key) == 1
end

-- Why the table may not write this key, if it may not.
local function conflict(t, key, plans)
  if t.origin then
    local origin, written = holder(key, plans)
    if origin then
      if origin == '' or t.origins[origin] or is_stale_by_then(t, key, origin, written, plans) then return end
      return {'shard', key, origin}
    end
  end
  if t.replaces or call('EXISTS', key) == 0 or has_key(t.id, key) then return end
  -- A table can claim another's keys only once that one has given them up, so the sweep takes this one.
  for number = 1, tonumber(plans and plans.get('swept') or 0) do
    if has_key(plans.get('swept:' .. number), key) then return end
  end
  return {'exists', key}
end

local function count_up(plans, field)
  local count = tostring((plans.get(field) or 0) + 1)
  plans.set(field, count)
  return count
end

-- Looks for what would stop a step half-way, and changes no row. Gives the number of the row, and its conflict.
local function check(commands, plans)
  local t, number = nil, 0
  for _, command in ipairs(commands) do
    local name, key = command[1], command[2]
    if name == 'table' then
      t = table_of(command)
    elseif name == 'hash' or name == 'string' then
      local found
      if not t.is_allowed then
        t.is_allowed = redis.acl_check_cmd('SET', key, '')
        found = not t.is_allowed and {'denied', key}
      end
      found = found or conflict(t, key, plans)
      if found then return {'rejected', tostring(number), unpack(found)} end
      if t.origin then plans.set('key:' .. key, t.origin .. ' ' .. (plans.get('marked:' .. t.origin) or '0')) end
      number = number + 1
    elseif name == 'sweep' then
      plans.set('swept:' .. count_up(plans, 'swept'), t.id)
    elseif t.origin and name == MARK_ALL_STALE then
      for origin in pairs(t.origins) do count_up(plans, 'marked:' .. origin) end
    elseif t.origin and (name == 'remove' or name == 'remove_hash' or name == 'remove_string') then
      if t.origins[holder(key, plans)] then plans.set('key:' .. key, ' 0') end
    end
  end
end

-- Each gives nothing once it is done, and otherwise the reply with which the script ends.
local COMMANDS = {}

-- Records the key as one of the table's live ones.
local function claim(t, key, is_checked)
  -- For shards, `check` goes by plans, which take every removal for granted.
  local found = (t.origin or not is_checked) and conflict(t, key)
  if found then return {'blocked', unpack(found)} end
  if call('SADD', t.live, key) == 1 then call('SREM', t.stale, key) end
end

function COMMANDS.string(t, command, is_checked)
  local reply = claim(t, command[2], is_checked)
  if reply then return reply end
  call('SET', command[2], command[3])
end

function COMMANDS.hash(t, command, is_checked)
  local reply = claim(t, command[2], is_checked)
  if reply then return reply end
  call('UNLINK', command[2])
  for first = 3, #command, ARGUMENTS_MAX do
    call('HSET', command[2], unpack(command, first, math.min(first + ARGUMENTS_MAX - 1, #command)))
  end
end

function COMMANDS.remove(t, command)
  if not is_another_shards(t, command[2]) then call('UNLINK', command[2]) end
  call('SREM', t.live, command[2])
end

-- These two remove the key only if it holds the given row.
function COMMANDS.remove_string(t, command)
  if call('TYPE', command[2]).ok ~= 'string' then return end
  if call('GET', command[2]) == command[3] then COMMANDS.remove(t, command) end
end

function COMMANDS.remove_hash(t, command)
  if call('TYPE', command[2]).ok ~= 'hash' then return end
  for i = 3, #command, 2 do
    if call('HGET', command[2], command[i]) ~= command[i + 1] then return end
  end
  COMMANDS.remove(t, command)
end

function COMMANDS.remove_stale(t, command)
  if call('SISMEMBER', t.stale, command[2]) == 0 then return end
  if call('SISMEMBER', t.live, command[2]) == 0 then COMMANDS.remove(t, command) end
  call('SREM', t.stale, command[2])
end

COMMANDS[MARK_LIVE] = function(t, command)
  call('SADD', t.live, command[2])
  call('SREM', t.stale, command[2])
end

COMMANDS[MARK_STALE] = function(t, command)
  call('SADD', t.stale, command[2])
  call('SREM', t.live, command[2])
end

-- Hands a set's members to `act` until it is empty or the budget is spent.
local function drain(set, act)
  while call('EXISTS', set) == 1 do
    if budget <= 0 then return {'more'} end
    local keys = call('SRANDMEMBER', set, math.min(budget, ARGUMENTS_MAX))
    act(keys)
    call('SREM', set, unpack(keys))
    budget = budget - #keys
  end
end

-- Makes the keys of a set stale: by default, those of the table's own rows.
COMMANDS[MARK_ALL_STALE] = function(t, command)
  local set = command[2] or t.live
  if call('EXISTS', set) == 1 and call('EXISTS', t.stale) == 0 then call('RENAME', set, t.stale) end
  return drain(set, function(keys) call('SADD', t.stale, unpack(keys)) end)
end

-- Removes the stale keys.
function COMMANDS.sweep(t)
  return drain(t.stale, function(keys)
    local unused, is_live = {}, call('SMISMEMBER', t.live, unpack(keys))
    for i, key in ipairs(keys) do
      if is_live[i] == 0 and not is_another_shards(t, key) then unused[#unused + 1] = key end
    end
    if #unused > 0 then call('UNLINK', unpack(unused)) end
  end)
end

-- The commands from byte `at` on, and where each begins.
local function decode(step, at)
  local commands, starts = {}, {}
  while at >= 0 and at < #step do
    local count = #commands + 1
    starts[count] = at
    at, commands[count] = cmsgpack.unpack_one(step, at)
  end
  return commands, starts
end

-- Applies a step from `cursor` on, which it keeps at the first command that is not done, and at that one's header.
local function apply(step, cursor, commands, starts)
  local is_done, reply = pcall(function()
    if #step == 0 then return end
    local t, count = table_of(select(2, cmsgpack.unpack_one(step, cursor.table))), 0
    while cursor.at >= 0 do
      local after, command
      if commands then
        count = count + 1
        after, command = starts[count + 1] or -1, commands[count]
      else
        after, command = cmsgpack.unpack_one(step, cursor.at)
      end
      if command[1] == 'table' then
        t, cursor.table = table_of(command), cursor.at
      else
        local reply = COMMANDS[command[1]](t, command, commands ~= nil)
        if reply then return reply end
      end
      cursor.at = after
    end
  end)
  if is_done then return reply end
  return {'failed', type(reply) == 'table' and reply.err or tostring(reply)}
end
