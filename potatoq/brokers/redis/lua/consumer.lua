-- One consumer's calls. The keys are those of held.lua, and:
--
--   potatoq:revocation-mark           see fleet.lua
--   potatoq:relayed:<digest>  string  a broadcast that one of a worker's consumers has already queued

-- A call whose reply never arrived took messages that nobody knows of.
local function undo_take(held, first, last)
  local returns = {}
  for _, field in ipairs(call('HKEYS', held)) do
    local seq = parse_field(field)
    if seq >= first and seq <= last then table.insert(returns, { field, seq = seq }) end
  end
  table.sort(returns, function(a, b) return a.seq < b.seq end)
  put_back(held, returns)
end

local function register(holder, worker, info, lease_end)
  if call('ZADD', own .. 'holders', lease_end, holder) == 0 then return false end
  call('HSET', own .. 'holder:' .. holder, 'worker', worker, 'info', info)
  call('PERSIST', own .. 'holder:' .. holder)
  call('SADD', own .. 'holders-of:' .. worker, holder)
  return true
end

local function keys_of(queues, make, detail)
  local keys = {}
  for i, queue in ipairs(queues) do keys[i] = make(queue, detail) end
  return keys
end

local function parked_key(queue)
  return own .. 'parked:' .. queue
end

local function any_exist(keys)
  return #keys > 0 and call('EXISTS', unpack(keys)) > 0
end

-- Share `wanted` among lists as dealing them one each in turn would, or else strictly in order.
-- Also returns the list that was dealt to last.
local function deal(keys, wanted, in_turn)
  local left, shares, open, last = {}, {}, {}, nil
  for i, key in ipairs(keys) do
    left[i] = call('LLEN', key)
    if left[i] > 0 then table.insert(open, i) end
    if #open == wanted then break end
  end
  while wanted > 0 and #open > 0 do
    local each, still_open = in_turn and math.max(1, math.floor(wanted / #open)) or wanted, {}
    for _, i in ipairs(open) do
      local count = math.min(each, left[i], wanted)
      if count > 0 then
        shares[i], left[i], wanted, last = (shares[i] or 0) + count, left[i] - count, wanted - count, i
      end
      if left[i] > 0 then table.insert(still_open, i) end
    end
    open = still_open
  end
  return shares, last
end

-- Sizes are unknown until read, so the first message goes alone and the largest so far sizes each next read.
local function take(batch, key, label, count)
  local payloads, taken = {}, 0
  while taken < count and batch.room > 0 do
    local size = math.min(count - taken, 64, math.ceil(batch.room / (batch.largest or batch.room)))
    local found, entries, kept = call('LRANGE', key, -size, -1), {}, 0
    for i = #found, 1, -1 do
      local payload = found[i]
      kept = kept + 1
      payloads[taken + kept] = payload
      entries[2 * kept - 1], entries[2 * kept] = string.format('%d%s', batch.seq + kept - 1, label), payload
      batch.room = batch.room - #payload
      if #payload > (batch.largest or 0) then batch.largest = #payload end
      if batch.room <= 0 then break end
    end
    if kept == 0 then break end
    call('HSET', batch.held, unpack(entries))
    call('LTRIM', key, 0, -kept - 1)
    batch.seq, taken = batch.seq + kept, taken + kept
  end
  return payloads
end

local function take_batch(batch, limit, queues, steps, in_turn)
  local runs, turn, stop = {}, 0, batch.seq + limit
  for _, step in ipairs(steps) do
    local keys = keys_of(queues, ready_key, step)
    if any_exist(keys) then
      local shares, last = deal(keys, stop - batch.seq, in_turn)
      for i = 1, #keys do
        if shares[i] and batch.room > 0 then
          table.insert(runs, { i - 1, step, take(batch, keys[i], ' ' .. step .. ' ' .. queues[i], shares[i]) })
          turn = batch.room > 0 and last or i
        end
      end
    end
    if batch.seq == stop or batch.room <= 0 then break end
  end
  return runs, turn
end

-- Returns the revocation mark, whether the holder was unknown, how far to turn the queues, and runs of
-- {index of the queue, step, payloads} whose seqs count up from `first`.
function operations.exchange()
  local holder, worker, info, lease = argument(), argument(), argument(), number()
  local room, in_turn, steps = number(), argument() == '1', arguments()
  local serial, heard, first, limit = number(), number(), number(), number()
  local queues, settlement = arguments(), read_settlement()
  local state, held = own .. 'holder:' .. holder, own .. 'held:' .. holder

  local before = call('HMGET', state, 'call', 'first', 'last')
  local applied = tonumber(before[1]) or 0
  if applied >= serial then return redis.error_reply('ERR another consumer has the same holder id') end
  proceed_when_full()
  if applied > heard then undo_take(held, tonumber(before[2]), tonumber(before[3])) end
  settle(holder, settlement)

  local mark = tonumber(call('GET', own .. 'revocation-mark')) or 0
  if limit == 0 and serial == heard + 1 then return { mark, 0, 0, {} } end
  local now = clock()
  local unknown = register(holder, worker, info, now + lease)
  call('HSET', state, 'call', serial, 'first', first, 'last', first + limit - 1)
  if limit == 0 then return { mark, unknown and 1 or 0, 0, {} } end

  if any_exist(keys_of(queues, parked_key)) then
    for _, queue in ipairs(queues) do promote(queue, now) end
  end
  local runs, turn = take_batch({ held = held, seq = first, room = room }, limit, queues, steps, in_turn)
  return { mark, unknown and 1 or 0, turn, runs }
end

-- The seconds until a message may be due, as text. It reads every key whose change could shorten that.
function operations.next_due()
  local steps, queues = arguments(), arguments()
  for _, step in ipairs(steps) do
    if any_exist(keys_of(queues, ready_key, step)) then return '0' end
  end
  local soonest, parked = math.huge, keys_of(queues, parked_key)
  if any_exist(parked) then
    for _, key in ipairs(parked) do
      soonest = math.min(soonest, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or soonest)
    end
  end
  return exact(soonest - clock())
end

function operations.open_start_record()
  local holder, run_id, seq = argument(), argument(), number()
  local key = own .. 'started:' .. holder
  seq = math.max(seq, last_started(holder))
  proceed_when_full()
  call('SET', key, run_id)
  call('EXPIREAT', key, START_BASE + seq)
end

function operations.relay()
  local digest, key, payload = argument(), argument(), argument()
  proceed_when_full()
  if call('SET', own .. 'relayed:' .. digest, 1, 'NX', 'EX', 3600) then call('LPUSH', key, payload) end
end
