-- Written by "pacer config".
--
-- Sets and deletes the headers that an app names. Before HAProxy 3.4, no rule takes a name from a map.

-- Returns the texts of a list in which each follows its length, as HAProxy's variable-length integer.
local function unpack_texts(packed)
    local texts, at = {}, 1
    while packed:byte(at) ~= 0 do
        local length = packed:byte(at)
        local goes_on, shift = length >= 240, 4
        while goes_on do
            at = at + 1
            length = length + (packed:byte(at) << shift)
            goes_on, shift = packed:byte(at) >= 128, shift + 7
        end
        texts[#texts + 1] = packed:sub(at + 1, at + length)
        at = at + length + 1
    end
    return texts
end

-- What each value of the map comes to. The garbage collector drops those that are not in use.
local decoded = setmetatable({}, { __mode = "v" })

local function decode(txn, value)
    local edits = decoded[value]
    if not edits then
        local deleted, added = value:match("^(.*)%.(.*)$")
        edits = { deleted = unpack_texts(txn.c:ub64dec(deleted)), added = unpack_texts(txn.c:ub64dec(added)) }
        decoded[value] = edits
    end
    return edits
end

-- Each sample is "done" only if every edit was made.
for _, direction in ipairs({ "req", "res" }) do
    local variable, delete, add = "txn." .. direction .. "_edits", direction .. "_del_header", direction .. "_add_header"
    core.register_fetches("pacer_edit_" .. direction, function(txn)
        local edits, http = decode(txn, txn:get_var(variable)), txn.http
        for _, name in ipairs(edits.deleted) do
            http[delete](http, name)
        end
        for i = 1, #edits.added, 2 do
            if http[add](http, edits.added[i], edits.added[i + 1]) == false then
                return "no room"
            end
        end
        return "done"
    end)
end
