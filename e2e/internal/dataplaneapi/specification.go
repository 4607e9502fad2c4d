package dataplaneapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"go.yaml.in/yaml/v3"
)

// samples is the folder beside the checkout that may hold the official specifications.
func samples() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../../../shared/samples/dataplane")
}

// CanValidate reports whether the official specifications are at hand.
func CanValidate() bool {
	_, err := os.Stat(samples())
	return err == nil
}

type specification struct{ doc *openapi3.T }

var specifications = map[string]func() (*specification, error){
	"/v2": sync.OnceValues(func() (*specification, error) { return load("openapi-v2.9.yaml") }),
	"/v3": sync.OnceValues(func() (*specification, error) { return load("openapi-v3.4.2.yaml") }),
}

func load(name string) (*specification, error) {
	text, err := os.ReadFile(filepath.Join(samples(), name))
	if err != nil {
		return nil, err
	}
	var tree object
	if err := yaml.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	prune(tree)
	if text, err = json.Marshal(tree); err != nil {
		return nil, err
	}
	if tree["swagger"] == nil {
		doc, err := openapi3.NewLoader().LoadFromData(text)
		return &specification{doc}, err
	}
	var old openapi2.T
	if err := json.Unmarshal(text, &old); err != nil {
		return nil, err
	}
	doc, err := openapi2conv.ToV3(&old)
	return &specification{doc}, err
}

// prune drops the paths that could reload, and the schemas that only they use: nine tenths of the
// work of loading.
func prune(tree object) {
	paths := tree["paths"].(object)
	for path := range paths {
		if path != "/info" && !strings.Contains(path, "/runtime/") && !strings.Contains(path, "/stats/") {
			delete(paths, path)
		}
	}
	holder, key := tree, "definitions"
	if components, isV3 := tree["components"].(object); isV3 {
		holder, key = components, "schemas"
	}
	all, used := holder[key].(object), object{"error": holder[key].(object)["error"]}
	var visit func(node any)
	visit = func(node any) {
		switch node := node.(type) {
		case object:
			ref, _ := node["$ref"].(string)
			if name := filepath.Base(ref); all[name] != nil && used[name] == nil {
				used[name] = all[name]
				visit(all[name])
			}
			for _, child := range node {
				visit(child)
			}
		case []any:
			for _, child := range node {
				visit(child)
			}
		}
	}
	visit(paths)
	holder[key] = used

	// The real server passes on whatever status HAProxy reports, OPEN and DRAIN included.
	delete(used["native_stat_stats"].(object)["properties"].(object)["status"].(object), "enum")
}

func (s *specification) validate(path string, c *call, answer reply) error {
	item := s.doc.Paths.Value(path)
	if item == nil || item.GetOperation(c.Method) == nil {
		return errors.New("it has no such operation")
	}
	request := c.Clone(c.Context())
	request.Body = io.NopCloser(bytes.NewReader(c.body))
	input := &openapi3filter.RequestValidationInput{
		Request:    request,
		PathParams: map[string]string{},
		Route:      &routers.Route{Spec: s.doc, Path: path, PathItem: item, Method: c.Method, Operation: item.GetOperation(c.Method)},
		// The real server makes the same exception: a new server's name is marked read-only.
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, ExcludeReadOnlyValidations: true},
	}
	for _, name := range parameters {
		input.PathParams[name] = c.PathValue(name)
	}
	if err := openapi3filter.ValidateRequest(c.Context(), input); err != nil {
		return err
	}
	// The real server's handler sends 201 here, where its own specification has 200.
	if c.Method == http.MethodPut && strings.HasSuffix(path, "/ssl_ca_files/{name}") && answer.status == http.StatusCreated {
		answer.status = http.StatusOK
	}
	recorder := httptest.NewRecorder()
	answer.write(recorder)
	return openapi3filter.ValidateResponse(c.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input,
		Status:                 recorder.Code,
		Header:                 recorder.Header(),
		Body:                   io.NopCloser(recorder.Body),
		Options:                &openapi3filter.Options{IncludeResponseStatus: true},
	})
}
