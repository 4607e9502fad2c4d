package dataplaneapi

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
)

var errorSeverity = regexp.MustCompile(`^\[[0-3]\]:`)

// ask sends a command as the API's library does: on a new connection, with an error recognised by
// its severity alone.
func (c *call) ask(words ...string) (string, error) {
	command, socket := strings.Join(words, " "), c.server.options.Socket
	if strings.Contains(command, ";") {
		return "", errors.New("invalid character found in runtime command")
	}
	c.server.socket.Lock()
	defer c.server.socket.Unlock()
	text, err := haproxytest.Command(socket, "set severity-output number;"+command)
	text = strings.TrimSpace(text)
	switch {
	case err != nil:
		return "", fmt.Errorf("%s %w [%s]", socket, err, command)
	case errorSeverity.MatchString(text):
		return "", fmt.Errorf("%s %s %s [%s]", socket, text[:3], text[4:], command)
	default:
		return text, nil
	}
}

// change is ask for a command that changes something, and whose words of success go unread.
func (c *call) change(words ...string) error {
	if c.dropped {
		return nil
	}
	_, err := c.ask(words...)
	return err
}

func (c *call) apiInfo() reply {
	return reply{http.StatusOK, object{"api": object{"version": c.server.release.tag + " 0000000"}, "system": object{}}}
}

// perProcess wraps a reply as /v2 does.
func (c *call) perProcess(status int, body object) reply {
	body["runtimeAPI"] = c.server.options.Socket
	if c.server.release.isV2() {
		return reply{status, []object{body}}
	}
	return reply{status, body}
}

// pick copies the fields that are not empty, under their names in lower case.
func pick(fields map[string]string, texts, numbers []string) object {
	picked := object{}
	for _, name := range texts {
		if fields[name] != "" {
			picked[strings.ToLower(name)] = fields[name]
		}
	}
	for _, name := range numbers {
		if n, err := strconv.Atoi(fields[name]); err == nil {
			picked[strings.ToLower(name)] = n
		}
	}
	return picked
}

func (c *call) processInfo() reply {
	text, err := c.ask("show info")
	if err != nil {
		return c.perProcess(http.StatusOK, object{"error": err.Error()})
	}
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	fields["uptime"], fields["cum_req"], fields["ulimit_n"] = fields["Uptime_sec"], fields["CumReq"], fields["Ulimit-n"]
	return c.perProcess(http.StatusOK, object{"info": pick(fields, []string{"Version"}, []string{"Pid", "Stopping", "uptime", "cum_req", "ulimit_n"})})
}

// records reads a table whose header is its first line that begins with "# ".
func records(text, separator string) (rows []map[string]string) {
	var header []string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if names, isHeader := strings.CutPrefix(line, "# "); isHeader {
			header = strings.Split(names, separator)
		} else if header != nil && line != "" {
			row := map[string]string{}
			for i, value := range strings.SplitN(line, separator, len(header)) {
				row[header[i]] = value
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// stats has the columns that bear on routing and traffic. Like the real one, it lacks the configured weight.
func (c *call) stats() reply {
	text, err := c.ask("show stat")
	if err != nil {
		return c.perProcess(http.StatusInternalServerError, object{"error": err.Error()})
	}
	rows := []object{}
	for _, fields := range records(text, ",") {
		row := object{
			"name": fields["pxname"],
			"type": strings.ToLower(fields["svname"]),
			"stats": pick(fields, []string{"status", "addr", "mode", "algo", "cookie", "check_desc"}, []string{
				"weight", "sid", "iid", "scur", "stot", "throttle", "act", "bck", "check_code", "req_tot", "econ", "eresp", "lastsess",
				"hrsp_1xx", "hrsp_2xx", "hrsp_3xx", "hrsp_4xx", "hrsp_5xx",
			}),
		}
		if fields["svname"] != "FRONTEND" && fields["svname"] != "BACKEND" {
			row["type"], row["name"], row["backend_name"] = "server", fields["svname"], fields["pxname"]
		}
		rows = append(rows, row)
	}
	return c.perProcess(http.StatusOK, object{"stats": rows})
}
