package bamboo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const (
	rulesPath = "/api/services"
	// maxRule keeps a node under ZooKeeper's limit of 1 MB, even if JSON escapes every byte.
	maxRule = 128 << 10
	maxID   = 1024
)

// API returns Bamboo's REST API: /status, /api/state, /api/services and /api/marathon/event_callback.
// It lets anyone write, so put it behind a check of your own. A [http.ServeMux] in front of it would
// redirect the double slash in /api/services//shop/web.
func (s *Source) API() http.Handler { return http.HandlerFunc(s.serve) }

func (s *Source) serve(w http.ResponseWriter, r *http.Request) {
	var methods map[string]http.HandlerFunc
	switch path := r.URL.Path; {
	case path == "/status":
		methods = map[string]http.HandlerFunc{http.MethodGet: func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "OK") }}
	case path == "/api/state":
		methods = map[string]http.HandlerFunc{http.MethodGet: answer(s.getState)}
	case path == "/api/marathon/event_callback":
		methods = map[string]http.HandlerFunc{http.MethodPost: s.serveCallback}
	case path == rulesPath || path == rulesPath+"/":
		methods = map[string]http.HandlerFunc{http.MethodGet: answer(s.getRules), http.MethodPost: answer(s.putRule)}
	case strings.HasPrefix(path, rulesPath+"/"):
		methods = map[string]http.HandlerFunc{http.MethodPut: answer(s.putRule), http.MethodDelete: answer(s.deleteRule)}
	default:
		http.NotFound(w, r)
		return
	}
	if get := methods[http.MethodGet]; get != nil {
		methods[http.MethodHead] = get
	}
	if handle := methods[r.Method]; handle != nil {
		handle(w, r)
		return
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
	w.Header().Set("Allow", allowed)
	http.Error(w, "this path takes "+allowed, http.StatusMethodNotAllowed)
}

// answer makes every failure a 400 in plain text, as Bamboo does.
func answer[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := do(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		body, _ := json.Marshal(value) // Text, numbers and lists of them cannot fail.
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}
}

// getRules asks ZooKeeper, so that a client sees its own write at once.
func (s *Source) getRules(r *http.Request) (map[string]rule, error) {
	rules := s.store()
	nodes, err := rules.tree.List(r.Context(), rules.path)
	return decodeRules(nodes), err
}

// putRule takes the id from the body, even if the URL has one.
func (s *Source) putRule(r *http.Request) (given rule, err error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRule+1))
	switch {
	case err != nil:
		return given, fmt.Errorf("reading the request: %w", err)
	case len(body) > maxRule:
		return given, fmt.Errorf("the rule is larger than %d KiB: shorten it", maxRule>>10)
	case json.Unmarshal([]byte(trim(string(body))), &given) != nil:
		return given, errors.New(`the body is not a rule: send JSON such as {"id": "/shop", "acl": "hdr(host) -i shop.example.com"}`)
	}
	if given.ID, err = appID(given.ID); err != nil {
		return given, err
	}
	// Bamboo would paste a second line into HAProxy's configuration.
	if given.ACL = trim(given.ACL); hasControl(given.ACL) || hasControl(trim(given.Config[aclKey])) {
		return given, errors.New("the ACL has a line break or another control character: write it on one line")
	}
	return given, s.store().put(r.Context(), given)
}

func (s *Source) deleteRule(r *http.Request) (*rule, error) {
	id, err := appID(strings.TrimPrefix(r.URL.Path, rulesPath+"/"))
	if err != nil {
		return nil, err
	}
	rules := s.store()
	if err = rules.tree.Delete(r.Context(), rules.node(id)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%.200q has no stored rule: GET %s lists those that have", id, rulesPath)
	}
	return nil, err
}

func appID(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" || len(text) > maxID || hasControl(text) {
		return "", fmt.Errorf("the id is empty, or not one line of at most %d bytes: give the app's, such as /shop/web", maxID)
	}
	return "/" + strings.TrimPrefix(text, "/"), nil
}
