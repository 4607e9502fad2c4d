-- Written by "pacer config".
--
-- Checks a login against a hash of crypt(3), which no rule can do with a hash from a map. It sets txn.login to
-- "right", to "guessing" for a client that has tried too many, or to "busy". Any other end, an error too, leaves
-- the client outside.

local max_password = 256
-- In a minute, a client may try this many different wrong logins for a service, and all its clients that many.
local max_guesses, max_guesses_of_all = 10, 5000
-- A login waits this many milliseconds for its turn.
local patience = 10000

local function now()
    local time = core.now()
    return time.sec * 1000 + time.usec // 1000
end

-- All checks together take one slice of rounds in two milliseconds, which is under a quarter of that time.
local next_slice = 0

local function await_slice()
    local wait = math.min(math.max(next_slice - now(), 1), patience)
    next_slice = now() + wait + 1
    core.msleep(wait)
end

-- The hashes. Each kind has its digest, and the order in which crypt(3) prints that digest's bytes.

local function interleave(groups, turn)
    local order = {}
    for group = 0, groups - 1 do
        for place = 0, 2 do
            order[#order + 1] = 1 + group + groups * ((place + turn * group) % 3)
        end
    end
    return order
end

local kinds = {
    ["1"] = { digest = "md5", order = { 1, 7, 13, 2, 8, 14, 3, 9, 15, 4, 10, 16, 5, 11, 6 }, rest = { 12 } },
    ["5"] = { bits = 256, order = interleave(10, -1), rest = { 32, 31 } },
    ["6"] = { bits = 512, order = interleave(21, 1), rest = { 64 } },
}

local alphabet = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

local function print_digest(digest, kind)
    local text = ""
    local function print_bytes(places)
        local number = 0
        for _, place in ipairs(places) do
            number = number * 256 + digest:byte(place)
        end
        for _ = 0, #places do
            text = text .. alphabet:sub(number % 64 + 1, number % 64 + 1)
            number = number // 64
        end
    end
    for at = 1, #kind.order, 3 do
        print_bytes({ table.unpack(kind.order, at, at + 2) })
    end
    print_bytes(kind.rest)
    return text
end

local function stretch(text, length)
    return text:rep(length // #text + 1):sub(1, length)
end

-- Each of these two returns the digest that the rounds begin with, and the password and salt that they mix in.
local function begin_md5(hash, password, salt)
    local input = password .. "$1$" .. salt .. stretch(hash(password .. salt .. password), #password)
    local length = #password
    while length > 0 do
        input = input .. (length % 2 == 1 and "\0" or password:sub(1, 1))
        length = length // 2
    end
    return hash(input), password, salt
end

local function begin_sha(hash, password, salt)
    local other = hash(password .. salt .. password)
    local input = password .. salt .. stretch(other, #password)
    local length = #password
    while length > 0 do
        input = input .. (length % 2 == 1 and other or password)
        length = length // 2
    end
    local digest = hash(input)
    return digest, stretch(hash(password:rep(#password)), #password), stretch(hash(salt:rep(16 + digest:byte(1))), #salt)
end

-- Calls "pause" between slices of the work.
local function matches(converters, password, stored, pause)
    local id, rest = stored:match("^%$(%d)%$(.*)$")
    local kind = kinds[id]
    local rounds = tonumber(rest:match("^rounds=(%d+)%$")) or (kind.bits and 5000 or 1000)
    local salt, printed = rest:match("([^$]*)%$([^$]*)$")
    local convert, argument = kind.bits and converters.sha2 or converters.digest, kind.bits or kind.digest
    local function hash(text)
        return convert(converters, text, argument)
    end

    local slice, digest = #password <= 32 and 256 or 64, nil
    digest, password, salt = (kind.bits and begin_sha or begin_md5)(hash, password, salt)
    for round = 0, rounds - 1 do
        if round % slice == 0 then
            pause()
        end
        local middle = (round % 3 > 0 and salt or "") .. (round % 7 > 0 and password or "")
        digest = hash(round % 2 == 1 and password .. middle .. digest or digest .. middle .. password)
    end
    return print_digest(digest, kind) == printed
end

-- The turns. A service has one check at a time, so guesses at one hardly delay the logins of another. A turn
-- runs out unless it is renewed, since a script does not learn that its client has gone.

local turns = {}

local function hold_turn(service)
    turns[service] = math.max(next_slice, now()) + 250
end

local function is_turn_free(service)
    return (turns[service] or 0) < now()
end

-- The guesses of this minute, by service and by client. Each counts from its arrival until it proves right, as even
-- a look at the logins that are known would tell a guesser enough.
local guesses, minute = {}, 0

local function guesses_of(key)
    if now() // 60000 > minute then
        guesses, minute = {}, now() // 60000
    end
    return guesses[key] or { count = 0, wrong = 0, verdicts = {} }
end

-- Returns the client's record, or nothing if it has no room for a further guess.
local function note_guess(service, client, proof)
    local own, all = guesses_of(client), guesses_of(service)
    if not own.verdicts[proof] then
        if own.count >= max_guesses or all.count >= max_guesses_of_all then
            return nil
        end
        own.verdicts[proof], own.count, all.count = "open", own.count + 1, all.count + 1
        guesses[client], guesses[service], own.all = own, all, all
    end
    return own
end

local function note_verdict(record, proof, is_right)
    if record.verdicts[proof] ~= "open" then
        return
    elseif is_right then
        record.verdicts[proof], record.count, record.all.count = nil, record.count - 1, record.all.count - 1
    else
        record.verdicts[proof], record.wrong = "wrong", record.wrong + 1
    end
end

-- The logins that have proved right, by their keyed digests, and the one that each service is checking.
local is_known, checking = {}, {}

local function check(txn, service, proof, password)
    hold_turn(service)
    checking[service] = proof
    local is_right = matches(txn.c, password, txn:get_var("txn.hash"), function()
        hold_turn(service)
        await_slice()
    end)
    is_known[proof], turns[service] = is_right or nil, nil
    return is_right
end

-- A wrong login that is sent again, as by a client with an old password, is neither checked nor counted again.
local function judge(txn, password)
    local service, proof = txn:get_var("txn.lender_of_password"), txn:get_var("txn.proof")
    local client, start = service .. " " .. txn:get_var("txn.guesser"), now()
    while true do
        local record, waited = note_guess(service, client, proof), math.max(now() - start, 0)
        if record and record.verdicts[proof] == "wrong" then
            return "wrong"
        elseif record and (is_known[proof] or is_turn_free(service)) then
            local is_right = is_known[proof] or check(txn, service, proof, password)
            note_verdict(record, proof, is_right)
            return is_right and "right" or "wrong"
        elseif guesses_of(client).wrong >= max_guesses then
            return "guessing"
        elseif waited > patience and (checking[service] ~= proof or not record) then
            return "busy"
        end
        core.msleep(5 + math.random(0, math.min(waited // 4, 250)))
    end
end

-- The map has the latest logins with the clients that have given them, so that their next requests need no script.
local logins_file, max_logins = "pacer-logins.map", 10000
local logins = Map.new(logins_file, Map._str)
local keys, latest = {}, 0

local function remember(key)
    if logins:lookup(key) then
        return
    end
    latest = latest % max_logins + 1
    if keys[latest] then
        core.del_map(logins_file, keys[latest])
    end
    keys[latest] = key
    core.set_map(logins_file, key, "right")
end

core.register_action("pacer_check_login", { "http-req" }, function(txn)
    local password = txn.sf:http_auth_pass()
    local verdict = #password <= max_password and judge(txn, password) or "wrong"
    if verdict == "right" then
        remember(txn:get_var("txn.proof") .. txn:get_var("txn.guesser"))
    end
    txn:set_var("txn.has_waited", 1)
    txn:set_var("txn.login", verdict)
end)
