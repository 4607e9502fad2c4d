package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
)

// listedApp is as little of an app as the references need.
type listedApp struct {
	ID     string `json:"id"`
	Labels struct {
		Host string `json:"HAPROXY_0_VHOST"`
	} `json:"labels"`
	Tasks []listedTask `json:"tasks"`
}

type listedTask struct {
	Host  string `json:"host"`
	Ports [1]int `json:"ports"`
}

var marathonClient = &http.Client{Transport: &http.Transport{ResponseHeaderTimeout: patience, DisableCompression: true}}

// get reads the reply to its end, so that the connection is kept.
func get(url, accept string, read func(io.Reader) error) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", accept)
	response, err := marathonClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	if err := read(response.Body); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

const listPath = "/v2/apps?embed=apps.tasks"

// eachApp decodes the list of apps as it arrives.
func eachApp(marathon string, visit func(listedApp)) error {
	return get(marathon+listPath, "application/json", func(body io.Reader) error {
		decoder := json.NewDecoder(bufio.NewReaderSize(body, 64<<10))
		for range []string{"{", "apps", "["} {
			if _, err := decoder.Token(); err != nil {
				return err
			}
		}
		for decoder.More() {
			var app listedApp
			if err := decoder.Decode(&app); err != nil {
				return err
			}
			visit(app)
		}
		return nil
	})
}

// eachEvent handles status updates, one at a time, until one fails or the stream ends.
func eachEvent(marathon string, handle func(data []byte) error) error {
	return get(marathon+"/v2/events?event_type=status_update_event", "text/event-stream", func(body io.Reader) error {
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			if data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); isData {
				if err := handle(data); err != nil {
					return err
				}
			}
		}
		return lines.Err()
	})
}

// plainHead has one frontend and one map, which is the least that HAProxy could have to parse.
const plainHead = `global
    default-path config
    stats socket '%s' level admin expose-fd listeners
    stats timeout 1h
    fd-hard-limit 262144
    # Nothing uses the HTTP client, so no start need load its certificate authorities.
    httpclient.ssl.verify none
defaults
    mode http
    balance roundrobin
    timeout connect 3s
    timeout client 30s
    timeout server 30s
frontend web
    bind %s
    use_backend %%[req.hdr(host),lower,map(hosts.map)]
`

// renderPlain writes a configuration that names every app and task.
func renderPlain(marathon, dir, bind string) error {
	config, hosts := fmt.Appendf(nil, plainHead, haproxytest.Socket(dir), bind), []byte{}
	err := eachApp(marathon, func(app listedApp) {
		hosts = fmt.Appendf(hosts, "%s %s\n", app.Labels.Host, serviceOf(app.ID))
		config = fmt.Appendf(config, "backend %s\n", serviceOf(app.ID))
		for _, task := range app.Tasks {
			config = fmt.Appendf(config, " server %s %s:%d\n", serverName(task.Host, task.Ports[0]), task.Host, task.Ports[0])
		}
	})
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "haproxy.cfg"), config, 0o644), os.WriteFile(filepath.Join(dir, "hosts.map"), hosts, 0o644))
}

func masterSocket(dir string) string { return filepath.Join(dir, "master.sock") }

// runReload takes Marathon's URL, the configuration folder and the address to bind. It acts on each
// event at once, with none of the delays that real tools add to merge events.
func runReload(args []string) error {
	marathon, dir, bind := args[0], args[1], args[2]
	return eachEvent(marathon, func([]byte) error {
		if err := renderPlain(marathon, dir, bind); err != nil {
			return err
		}
		if _, err := haproxytest.Check(haproxytest.Options{Line: haproxyLine, Dir: dir, Plain: true}); err != nil {
			return err
		}
		// The master answers once the new worker is ready.
		reply, err := haproxytest.Command(masterSocket(dir), "reload")
		if err == nil && !strings.HasPrefix(reply, "Success=1") {
			err = fmt.Errorf("the reload failed: %s", reply)
		}
		return err
	})
}

// runFloor takes the same arguments. It trusts its memory of HAProxy, and judges no reply.
func runFloor(args []string) error {
	marathon, dir := args[0], args[1]
	known := map[listedTask]bool{}
	err := eachApp(marathon, func(app listedApp) {
		for _, task := range app.Tasks {
			known[task] = true
		}
	})
	if err != nil {
		return err
	}
	socket, err := openPrompt(haproxytest.Socket(dir))
	if err != nil {
		return err
	}
	defer socket.Close()

	// An explicit id spares HAProxy the search for a free one.
	id := len(known)
	return eachEvent(marathon, func(data []byte) error {
		var event struct {
			listedTask
			AppID      string `json:"appId"`
			TaskStatus string `json:"taskStatus"`
		}
		if err := json.Unmarshal(data, &event); err != nil {
			return err
		}
		path := func(task listedTask) string {
			return serviceOf(event.AppID) + "/" + serverName(task.Host, task.Ports[0])
		}
		if event.TaskStatus != "TASK_RUNNING" {
			delete(known, event.listedTask)
			return socket.send(fmt.Appendf(nil, "disable server %s\ndel server %[1]s\n", path(event.listedTask)))
		}
		var reply struct{ App struct{ Tasks []listedTask } }
		decode := func(body io.Reader) error { return json.NewDecoder(body).Decode(&reply) }
		if err := get(marathon+"/v2/apps"+event.AppID+"?embed=app.tasks", "application/json", decode); err != nil {
			return err
		}
		var commands []byte
		for _, task := range reply.App.Tasks {
			if !known[task] {
				known[task], id = true, id+1
				commands = fmt.Appendf(commands, "add server %s %s:%d id %d\nenable server %[1]s\n", path(task), task.Host, task.Ports[0], id)
			}
		}
		return socket.send(commands)
	})
}

// prompt is an open connection to HAProxy's socket.
type prompt struct {
	net.Conn
	replies *bufio.Reader
}

func openPrompt(socket string) (*prompt, error) {
	conn, err := net.DialTimeout("unix", socket, patience)
	if err != nil {
		return nil, err
	}
	p := &prompt{conn, bufio.NewReaderSize(conn, 64<<10)}
	if err := p.send([]byte("prompt\n")); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return p, nil
}

// send pipelines lines of commands, and waits for the prompt that follows each.
func (p *prompt) send(commands []byte) error {
	_ = p.SetDeadline(time.Now().Add(patience))
	// A failed write shows as a failed read.
	write := func() { _, _ = p.Write(commands) }
	if len(commands) <= 4096 {
		write()
	} else {
		go write() // HAProxy stops reading while its replies lie unread.
	}
	for range bytes.Count(commands, []byte("\n")) {
		if _, err := p.replies.ReadSlice('>'); err != nil {
			return err
		}
	}
	return nil
}
