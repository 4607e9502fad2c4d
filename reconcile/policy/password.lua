-- Written by "pacer config".
--
-- Checks a login against a hash of crypt(3), which no rule can do with a hash from a map. It sets txn.login to
-- "right", or to "unchecked" if the client is guessing. Any other end, an error too, leaves the client outside.

local logins_file = "pacer-logins.map"
local logins = Map.new(logins_file, Map._str)

local max_password = 256
-- A client may try this many different wrong logins for one service in a minute.
local max_guesses = 10
-- A login waits this many milliseconds for its turn.
local patience = 10000

local function now()
    local time = core.now()
    return time.sec * 1000 + time.usec // 1000
end

-- All checks together take one slice of rounds in each millisecond, which is about a quarter of it.
local slice, next_slice = 128, 0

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

    local digest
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

-- The guesses of this minute, by service and client. A record grows only when a check begins.
local guesses, minute = {}, 0

local function guesses_of(guesser)
    if now() // 60000 > minute then
        guesses, minute = {}, now() // 60000
    end
    return guesses[guesser] or { count = 0, is_wrong = {} }
end

local function check(txn, service, guesser, proof, password)
    local record = guesses_of(guesser)
    guesses[guesser], record.count, record.latest = record, record.count + 1, proof
    hold_turn(service)
    local is_right = matches(txn.c, password, txn:get_var("txn.hash"), function()
        hold_turn(service)
        await_slice()
    end)
    if is_right then
        record.count = record.count - 1
        core.set_map(logins_file, proof, "right")
    else
        record.is_wrong[proof] = true
    end
    turns[service] = nil
    return is_right and "right" or "wrong"
end

-- A login that is sent again, as by a client with an old password, is neither checked nor counted again.
local function judge(txn, password)
    local service, proof = txn:get_var("txn.lender"), txn:get_var("txn.proof")
    local guesser, start = service .. " " .. txn:get_var("txn.guesser"), now()
    while not logins:lookup(proof) do
        local record, waited = guesses_of(guesser), now() - start
        local is_being_checked = record.latest == proof and not is_turn_free(service)
        if record.is_wrong[proof] then
            return "wrong"
        elseif record.count >= max_guesses and not is_being_checked or waited > patience then
            return "unchecked"
        elseif is_turn_free(service) then
            return check(txn, service, guesser, proof, password)
        end
        core.msleep(5 + math.random(0, math.max(waited, 0) // 4))
    end
    return "right"
end

core.register_action("pacer_check_login", { "http-req" }, function(txn)
    local password = txn.sf:http_auth_pass()
    if #password <= max_password then
        txn:set_var("txn.login", judge(txn, password))
    end
end)
