-- Opens a job, and stages, commits and applies its batches. It follows commands.lua.
--
-- ARGV begins with the verb, the job, the budget and the epoch. A server that is out of memory refuses only a script's first
-- write, and only one that may take memory. So each verb chooses its first write with care.

local RECORD = PREFIX .. 'job:' .. job
-- The steps of one batch. They are staged, unless the job is in UNFINISHED: then they are committed.
local STEPS = PREFIX .. 'steps:' .. job
local PLANS = PREFIX .. 'plans:' .. job
local UNFINISHED = PREFIX .. 'unfinished'
local TABLES = PREFIX .. 'tables'
local REVISION = PREFIX .. 'revision'
local epoch = ARGV[4]

local function is_unfinished(id)
  return call('SISMEMBER', UNFINISHED, id) == 1
end

-- `open` is the epoch too, until the run ends or another job takes over one of the tables.
local function fence(staged, previous)
  local newest, open, held = unpack(call('HMGET', RECORD, 'epoch', 'open', 'batch'))
  if open ~= epoch or is_unfinished(job) or call('LLEN', STEPS) ~= tonumber(staged) then
    return {'fenced', newest or '0'}
  end
  if previous and previous ~= (held or '') then return {'holds', held or ''} end
end

local function save_cursor(cursor)
  call('HSET', RECORD, 'at', cursor.at, 'table', cursor.table)
  call('SADD', UNFINISHED, job)
end

local VERBS = {}

function VERBS.open(version)
  local found, newest, batch = unpack(call('HMGET', RECORD, 'version', 'epoch', 'batch'))
  if found and found ~= version then return {'version', found} end
  if newest and tonumber(newest) > tonumber(epoch) then return {'fenced', newest} end
  call('UNLINK', PLANS)
  if not is_unfinished(job) then call('UNLINK', STEPS) end
  call('HSET', RECORD, 'version', version, 'epoch', epoch, 'open', epoch)
  return {'done', batch or ''}
end

-- Ends the run, and frees the room of what it has staged.
function VERBS.close()
  if call('HGET', RECORD, 'epoch') ~= epoch then return {'done'} end
  call('HDEL', RECORD, 'open')
  call('UNLINK', PLANS)
  if not is_unfinished(job) then call('UNLINK', STEPS) end
  return {'done'}
end

function VERBS.probe(previous)
  return fence(0, previous) or {'done'}
end

function VERBS.stage(staged, step)
  local plans = {
    get = function(field) return call('HGET', PLANS, field) end,
    set = function(field, value) call('HSET', PLANS, field, value) end,
  }
  local reply = fence(staged)
  if reply then return reply end
  call('RPUSH', STEPS, step)
  return check(decode(step, 0), plans) or {'done'}
end

-- The batch is the steps that are staged, or else `step`. `changes` is what it does to the tables' records.
function VERBS.commit(staged, step, previous, batch, writes_rows, changes)
  local reply = fence(staged, previous)
  if reply then return reply end
  changes = cjson.decode(changes)
  if changes.revision ~= '' and changes.revision ~= (call('GET', REVISION) or '0') then return {'revised'} end
  for _, other in ipairs(changes.rivals) do
    if is_unfinished(other) then return {'revised'} end
  end
  local planned, commands, starts = {}, decode(step, 0)
  reply = check(commands, {
    get = function(field) return planned[field] end,
    set = function(field, value) planned[field] = value end,
  })
  if reply then return reply end

  -- A batch that only removes keys must get through to a server that is full.
  if writes_rows ~= '1' then call('UNLINK', PLANS) end
  call('HSET', RECORD, 'batch', batch)
  call('UNLINK', PLANS)
  for _, field in ipairs(changes.removed) do call('HDEL', TABLES, field) end
  for field, record in pairs(changes.written) do call('HSET', TABLES, field, record) end
  for _, other in ipairs(changes.rivals) do call('HDEL', PREFIX .. 'job:' .. other, 'open') end
  if #changes.removed > 0 or next(changes.written) then call('INCR', REVISION) end

  local cursor = {at = 0, table = 0}
  if staged == '0' then
    reply = apply(step, cursor, commands, starts)
    if not reply then return {'done'} end
    call('RPUSH', STEPS, step)
  end
  save_cursor(cursor)
  return reply or {'more'}
end

-- Applies some more of a committed batch. Any run of any job may, since there is only one outcome.
function VERBS.finish(version)
  if not is_unfinished(job) then return {'done'} end
  local found = call('HGET', RECORD, 'version')
  if found and found ~= version then return {'version', found} end
  local step, at, table_at = call('LINDEX', STEPS, 0), unpack(call('HMGET', RECORD, 'at', 'table'))
  if not (step and at) then
    -- Somebody has removed the rest. With no batch, the job fills its tables again.
    call('HDEL', RECORD, 'batch', 'open')
    call('SREM', UNFINISHED, job)
    return {'fenced', '0'}
  end
  local cursor = {at = tonumber(at), table = tonumber(table_at)}
  local reply = apply(step, cursor)
  if reply then
    save_cursor(cursor)
    return reply
  end
  call('LTRIM', STEPS, 1, -1)
  if call('EXISTS', STEPS) == 1 then
    save_cursor({at = 0, table = 0})
    return {'more'}
  end
  call('SREM', UNFINISHED, job)
  call('HDEL', RECORD, 'at', 'table')
  return {'done'}
end

return VERBS[ARGV[1]](unpack(ARGV, 5))
