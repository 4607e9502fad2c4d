package dataplaneapi

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
)

type listEntry struct {
	File       string   `json:"file"`
	LineNumber int      `json:"line_number,omitempty"`
	Options    string   `json:"ssl_bind_config,omitempty"`
	SNIFilter  []string `json:"sni_filter,omitempty"`
}

// expect is for the commands whose success the API does read from HAProxy's words.
func (c *call) expect(success string, words ...string) error {
	if c.dropped {
		return errors.New("general error")
	}
	text, err := c.ask(words...)
	if err == nil && !strings.Contains(text, success) {
		err = errors.New(text + " general error")
	}
	return err
}

func (c *call) uploadCertificate() reply {
	return c.upload("cert", "New empty certificate", "Transaction", http.StatusOK)
}

// uploadAuthority answers a replacement with 201, as the API does.
func (c *call) uploadAuthority() reply {
	return c.upload("ca-file", "New CA file created", "transaction", http.StatusCreated)
}

// upload creates or replaces a file of some kind, and cleans up nothing if a step fails.
func (c *call) upload(kind, created, set string, status int) reply {
	file, header, err := c.FormFile("file_upload")
	if err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	defer file.Close()
	payload, err := io.ReadAll(file)
	name := c.parameter("name")
	if err == nil && c.Method == http.MethodPost {
		name, status = header.Filename, http.StatusCreated
		err = c.expect(created, "new ssl", kind, name)
	}
	if err == nil {
		err = c.expect(set, "set ssl", kind, name, "<<\n"+strings.TrimSpace(string(payload))+"\n")
	}
	if err == nil {
		err = c.expect("Success!", "commit ssl", kind, name)
	}
	return outcome(err, status, http.StatusInternalServerError)
}

func (c *call) deleteAuthority() reply {
	return outcome(c.expect("deleted!", "del ssl ca-file", c.parameter("name")), http.StatusNoContent, http.StatusInternalServerError)
}

func (c *call) listAuthorities() reply {
	text, err := c.ask("show ssl ca-file")
	if err != nil {
		return failure(http.StatusNotFound, "%v not found", err)
	}
	files := []map[string]string{}
	for line := range strings.Lines(text) {
		if name, count, isFile := strings.Cut(strings.TrimSpace(line), " - "); isFile && name[0] != '*' {
			files = append(files, map[string]string{"storage_name": name, "count": count})
		}
	}
	return reply{http.StatusOK, files}
}

func (c *call) deleteCertificate() reply {
	return outcome(c.change("del ssl cert", c.parameter("name")), http.StatusNoContent, http.StatusInternalServerError)
}

func (c *call) listCertificates() reply {
	text, err := c.ask("show ssl crt-list -n", c.parameter("name"))
	if err != nil {
		return failure(http.StatusNotFound, "%v not found", err)
	}
	entries := []listEntry{}
	for line := range strings.Lines(text) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		file, number, _ := strings.Cut(name, ":")
		options, filter, hasOptions := strings.Cut(strings.TrimPrefix(rest, "["), "]")
		if !hasOptions {
			options, filter = "", rest
		}
		if n, _ := strconv.Atoi(number); n > 0 { // The API drops any other.
			entries = append(entries, listEntry{file, n, options, strings.Fields(filter)})
		}
	}
	return reply{http.StatusOK, entries}
}

func (c *call) attachCertificate(body listEntry) reply {
	if body.Options != "" {
		body.File += " [" + body.Options + "]"
	}
	entry := "<<\n" + strings.Join(append([]string{body.File}, body.SNIFilter...), " ") + "\n"
	return outcome(c.expect("Success", "add ssl crt-list", c.parameter("name"), entry), http.StatusCreated, http.StatusInternalServerError)
}

func (c *call) detachCertificate() reply {
	file := strings.TrimSuffix(c.parameter("cert_file")+":"+c.parameter("line_number"), ":")
	err := c.expect("deleted in crtlist", "del ssl crt-list", c.parameter("name"), file)
	return outcome(err, http.StatusNoContent, http.StatusNotFound)
}
