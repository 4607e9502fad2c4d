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

// uploadCertificate creates or replaces a certificate, and cleans up nothing if a step fails.
func (c *call) uploadCertificate() reply {
	file, header, err := c.FormFile("file_upload")
	if err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	defer file.Close()
	payload, err := io.ReadAll(file)
	name, status := c.parameter("name"), http.StatusOK
	if err == nil && c.Method == http.MethodPost {
		name, status = header.Filename, http.StatusCreated
		err = c.expect("New empty certificate", "new ssl cert", name)
	}
	if err == nil {
		err = c.expect("Transaction", "set ssl cert", name, "<<\n"+strings.TrimSpace(string(payload))+"\n")
	}
	if err == nil {
		err = c.expect("Success!", "commit ssl cert", name)
	}
	return outcome(err, status, http.StatusInternalServerError)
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
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "#" {
			file, number, _ := strings.Cut(fields[0], ":")
			if n, _ := strconv.Atoi(number); n > 0 { // The API drops any other.
				entries = append(entries, listEntry{file, n, fields[1:]})
			}
		}
	}
	return reply{http.StatusOK, entries}
}

func (c *call) attachCertificate(body listEntry) reply {
	entry := "<<\n" + strings.Join(append([]string{body.File}, body.SNIFilter...), " ") + "\n"
	return outcome(c.expect("Success", "add ssl crt-list", c.parameter("name"), entry), http.StatusCreated, http.StatusInternalServerError)
}

func (c *call) detachCertificate() reply {
	file := strings.TrimSuffix(c.parameter("cert_file")+":"+c.parameter("line_number"), ":")
	err := c.expect("deleted in crtlist", "del ssl crt-list", c.parameter("name"), file)
	return outcome(err, http.StatusNoContent, http.StatusNotFound)
}
