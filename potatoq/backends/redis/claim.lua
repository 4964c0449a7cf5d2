-- Takes or renews the claim (KEYS[1]) for the token ARGV[1] and ARGV[2] seconds. Returns a chords.Claim.
local holder = redis.call('GET', KEYS[1])
if holder == 'done' then
  return 2
elseif holder and holder ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
