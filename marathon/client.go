package marathon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/marathon/internal/api"
	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Config says how to reach Marathon. It needs URLs or Discover, and one kind of credentials at most.
type Config struct {
	Options
	// URLs are the nodes' base URLs. Each may have a path, and a user and password.
	URLs []string
	// Discover finds more nodes, as host:port with the leader first. Each is spoken to in the scheme
	// that it answers in. HTTPS is tried first if TLS is set.
	Discover func(ctx context.Context) ([]string, error)

	User, Password string
	// Token returns a DC/OS token. It is called for each request, so that the token can be renewed.
	Token func() (string, error)
	// ServiceAccount is the JSON secret of a DC/OS service account.
	ServiceAccount []byte
	// TLS is nil to verify certificates against the system's roots.
	TLS *tls.Config

	// Timeout is how long a node may go without sending more of a reply. The default is 10 s.
	Timeout time.Duration
	// Silence is the same for the event stream, whose keep-alives come every 10 s. The default is 30 s.
	Silence time.Duration
	Log     zerolog.Logger
}

// Client is an [app.Source] that reads a live Marathon, failing over between its nodes.
type Client struct {
	conn       *api.Conn
	translator *tasks.Translator
	log        zerolog.Logger
}

// New checks the configuration and returns a client. It makes no request.
func New(config Config) (*Client, error) {
	c := &Client{translator: newTranslator(config.Options), log: config.Log}
	c.translator.FetchDefinition, c.translator.FetchDeployments = c.fetchDefinition, c.fetchDeployments
	var err error
	c.conn, err = api.New(api.Config{
		URLs: config.URLs, Discover: config.Discover, TLS: config.TLS,
		User: config.User, Password: config.Password, Token: config.Token, ServiceAccount: config.ServiceAccount,
		Timeout: config.Timeout, Silence: config.Silence, Log: config.Log, OnOutage: c.translator.Memory.NoteOutage,
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close ends background look-ups and idle connections. Call it after all other calls have returned.
func (c *Client) Close() {
	c.translator.Hosts.Close()
	c.conn.CloseIdle()
}

// SetLabels implements [app.Source].
func (c *Client) SetLabels(byApp map[string]app.Overrides) { c.translator.SetLabels(byApp) }

// Before 0.11 Marathon reads only the first embed, and only in this spelling.
const (
	appsQuery = "embed=apps.tasks&embed=apps.deployments&embed=apps.readiness"
	appQuery  = "embed=app.tasks&embed=app.deployments&embed=app.readiness"
)

// Apps returns every app and pod, sorted by id. If no node lists the pods, it returns the apps alone.
func (c *Client) Apps(ctx context.Context) (app.List, error) {
	return tasks.PastColdLeader(ctx, func(mayBeCold bool) (app.List, error) { return c.readList(ctx, mayBeCold) })
}

func (c *Client) readList(ctx context.Context, mayBeCold bool) (list app.List, err error) {
	// r is the last reading that has all the apps.
	var r *tasks.Reading
	var refusal error
	err = c.conn.Try(ctx, func(a api.Attempt) error {
		apps, err := c.readApps(ctx, a, mayBeCold)
		if err != nil {
			return err
		}
		r = apps
		err = c.conn.Get(ctx, a, api.Request{Path: "/v2/pods/::status", Large: true}, func(body io.Reader) error {
			return r.AddAll(body, workload.DecodePods)
		})
		if c.lacksPods(err) {
			refusal = err
			return nil
		}
		return err
	})
	if err != nil && (r == nil || ctx.Err() != nil || errors.Is(err, api.ErrNewLeader)) {
		return list, err
	}
	if r.Nameless > 0 {
		c.log.Warn().Int("entries", r.Nameless).Msg("Marathon lists entries with no id, so no app counts as deleted")
	}
	list.PodsError, list.MayHaveNoPods = cmp.Or(refusal, err), refusal != nil
	list.Apps, err = r.FinishList(ctx, err != nil)
	return list, err
}

func (c *Client) readApps(ctx context.Context, a api.Attempt, mayBeCold bool) (r *tasks.Reading, err error) {
	err = a.BetweenChecks(func() error {
		r = c.translator.Begin()
		r.IsList, r.MayBeCold = true, mayBeCold
		return c.conn.Get(ctx, a, api.Request{Path: "/v2/apps", Query: appsQuery, Large: true}, func(body io.Reader) error {
			r.KeepsDigests = a.MayBeStale()
			return cmp.Or(r.AddAll(body, workload.DecodeApps), r.Suspect())
		})
	}, func() bool { return r.Digest == 0 || r.Digest != a.ListDigest.Load() })
	if err == nil {
		a.ListDigest.Store(r.Digest)
	}
	return r, err
}

// lacksPods reports whether an error only means that there is no pods API: Marathon is older than
// 1.4, or a proxy hides it. That cannot be so if pods are being served.
func (c *Client) lacksPods(err error) bool {
	if !api.HasStatus(err, http.StatusNotFound, http.StatusForbidden, http.StatusMethodNotAllowed) {
		return false
	}
	return !slices.Contains(slices.Collect(maps.Values(c.translator.Memory.Served())), workload.PodKind)
}

// App returns one app or pod, or [app.ErrNoApp].
func (c *Client) App(ctx context.Context, id string) (app.App, error) {
	id = workload.AbsoluteID(id)
	if strings.Trim(id, "/") == "" {
		return app.App{}, app.ErrNoApp
	}
	return tasks.PastColdLeader(ctx, func(mayBeCold bool) (app.App, error) { return c.readApp(ctx, id, mayBeCold) })
}

func (c *Client) readApp(ctx context.Context, id string, mayBeCold bool) (app.App, error) {
	r := c.translator.Begin()
	r.MayBeCold = mayBeCold
	known := c.translator.Memory.Recall(id).Kind
	var w *workload.Workload
	err := c.conn.Try(ctx, func(a api.Attempt) (err error) {
		if known == workload.PodKind {
			w, err = c.getByID(ctx, a, workload.PodKind, id)
			if w != nil || err != nil {
				return err
			}
		}
		err = a.BetweenChecks(func() (err error) {
			w, err = c.getByID(ctx, a, workload.AppKind, id)
			return err
		}, func() bool { return w == nil || w.Digest() != c.translator.Memory.Recall(id).Digest })
		r.KeepsDigests = a.MayBeStale()
		if w != nil || err != nil || known != workload.UnknownKind {
			return err
		}
		w, err = c.getByID(ctx, a, workload.PodKind, id)
		if c.lacksPods(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return app.App{}, err
	}
	if w == nil {
		c.translator.Memory.NoteAbsent(id, r.Number, known)
		return app.App{}, app.ErrNoApp
	}
	r.Add(w)
	return only(r.Finish(ctx))
}

// getByID returns nil if Marathon says that there is no such app, or no such pod.
func (c *Client) getByID(ctx context.Context, a api.Attempt, kind workload.Kind, id string) (w *workload.Workload, err error) {
	noun, request := "App", api.Request{Path: "/v2/apps" + id, Query: appQuery}
	if kind == workload.PodKind {
		noun, request = "Pod", api.Request{Path: "/v2/pods" + id + "::status"}
	}
	err = c.conn.Get(ctx, a, request, func(body io.Reader) (err error) {
		w, err = workload.DecodeByID(body, kind, id)
		return err
	})
	return w, api.UnlessAbsent(err, noun, id)
}

func (c *Client) fetchDefinition(ctx context.Context, w *workload.Workload, version time.Time) (older *workload.Workload, err error) {
	stamp := version.UTC().Format("2006-01-02T15:04:05.000Z")
	path := "/v2/apps" + w.ID + "/versions/" + stamp
	if w.Kind == workload.PodKind {
		path = "/v2/pods" + w.ID + "::versions/" + stamp
	}
	// Marathon keeps only so many versions.
	err = c.conn.GetOptional(ctx, path, func(body io.Reader) (err error) {
		older, err = workload.DecodeDefinition(body, w)
		return err
	})
	return older, err
}

// fetchDeployments returns nil, and not an empty list, if a proxy hides them. Tasks then wait for their deployment's end.
func (c *Client) fetchDeployments(ctx context.Context) (running []workload.Deployment, err error) {
	err = c.conn.GetOptional(ctx, "/v2/deployments", func(body io.Reader) error {
		err := workload.Decode(body, &running)
		if err != nil {
			running = nil
		}
		return err
	})
	return running, err
}

// Info is what a Marathon node says of its cluster.
type Info struct {
	// URL is the node that answered, with no credentials.
	URL     string
	Version string
	// Leader is a host and port, or empty if none is known.
	Leader string
	// ReportsKilling is set if Marathon has the feature task_killing.
	ReportsKilling bool
}

// IsBefore reports whether Marathon is known to be older than a release.
func (i Info) IsBefore(major, minor int) bool { return api.IsBefore(i.Version, major, minor) }

// GivesNotice reports whether Marathon announces a kill before it sends it, as it does from 1.8 on.
// One whose version is not known may.
func (i Info) GivesNotice() bool { return !i.IsBefore(1, 8) }

// isLossless reports whether Marathon is known to end the stream of a slow reader. Before 1.8 it drops events.
func (i Info) isLossless() bool { return i.Version != "" && !i.IsBefore(1, 8) }

// Info returns Marathon's version and leader.
func (c *Client) Info(ctx context.Context) (Info, error) {
	node, reply, err := c.conn.Info(ctx)
	if err != nil {
		return Info{}, err
	}
	return Info{URL: node, Version: reply.Version, Leader: reply.Leader, ReportsKilling: slices.Contains(reply.Config.Features, "task_killing")}, nil
}
