package dataplaneapi

import (
	"net/http"
	"path"
	"regexp"
	"strings"
)

type entry struct {
	ID    string `json:"id,omitempty"`
	Key   string `json:"key,omitempty"`
	Value string `json:"value,omitempty"`
}

var unfitForName = regexp.MustCompile(`[^a-zA-Z0-9_-]+`)

// mapName is an id as it is, or else a plain file name within the maps folder.
func (c *call) mapName() string {
	name := c.parameter("parent_name", "map")
	if strings.HasPrefix(name, "#") {
		return name
	}
	return path.Join(c.server.options.MapsDir, unfitForName.ReplaceAllString(strings.TrimSuffix(name, ".map"), "_")+".map")
}

func (c *call) listMaps() reply {
	text, err := c.ask("show map")
	if err != nil {
		return failure(http.StatusNotFound, "%v not found", err)
	}
	maps := []object{}
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[0] == "#" {
			continue
		}
		file := strings.Trim(fields[1], "()")
		m := object{"id": fields[0], "file": file, "description": strings.Join(fields[2:], " ")}
		if strings.HasPrefix(path.Dir(file), c.server.options.MapsDir) {
			m["storage_name"] = path.Base(file)
		} else if c.parameter("include_unmanaged") != "true" {
			continue
		}
		maps = append(maps, m)
	}
	return reply{http.StatusOK, maps}
}

func (c *call) listEntries() reply {
	text, err := c.ask("show map", c.mapName())
	if err != nil {
		return failure(http.StatusNotFound, "%v not found", err)
	}
	entries := []entry{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 3 {
			entries = append(entries, entry{fields[0], fields[1], fields[2]})
		}
	}
	return reply{http.StatusOK, entries}
}

// lookUp splits HAProxy's answer at every "," and "=", those in the key and the value included.
func (c *call) lookUp(key string) (found entry, exists bool) {
	text, _ := c.ask("get map", c.mapName(), key)
	for part := range strings.SplitSeq(text, ",") {
		switch pair := append(strings.Split(part, "="), ""); strings.TrimSpace(pair[0]) {
		case "key":
			found.Key = strings.Trim(pair[1], `"`)
		case "value":
			found.Value = strings.Trim(pair[1], `"`)
		}
	}
	return found, found.Key == key && found.Value != ""
}

func (c *call) getEntry() reply {
	if found, exists := c.lookUp(c.parameter("id")); exists {
		return reply{http.StatusOK, found}
	}
	return failure(http.StatusNotFound, "%s not found", c.parameter("id"))
}

func (c *call) addEntry(body entry) reply {
	if _, exists := c.lookUp(body.Key); exists {
		return failure(http.StatusConflict, "already exists")
	}
	if err := c.change("add map", c.mapName(), body.Key, body.Value); err != nil {
		return failure(http.StatusBadRequest, "%v general error", err)
	}
	return reply{http.StatusCreated, body}
}

func (c *call) setEntry(body entry) reply {
	if err := c.change("set map", c.mapName(), c.parameter("id"), body.Value); err != nil {
		return failure(http.StatusNotFound, "%v not found", err)
	}
	return c.getEntry()
}

func (c *call) deleteEntry() reply {
	return outcome(c.change("del map", c.mapName(), c.parameter("id")), http.StatusNoContent, http.StatusNotFound)
}
