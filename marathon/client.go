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

	"github.com/pacer/pacer/reconcile"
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

// Client is a [reconcile.Source] that reads a live Marathon, failing over between its nodes.
type Client struct {
	conn       *conn
	translator *translator
	log        zerolog.Logger
}

// New checks the configuration and returns a client. It makes no request.
func New(config Config) (*Client, error) {
	c := &Client{translator: newTranslator(config.Options), log: config.Log}
	c.translator.fetchDefinition, c.translator.fetchDeployments = c.fetchDefinition, c.fetchDeployments
	var err error
	c.conn, err = newConn(connConfig{
		URLs: config.URLs, Discover: config.Discover, TLS: config.TLS,
		User: config.User, Password: config.Password, Token: config.Token, ServiceAccount: config.ServiceAccount,
		Timeout: config.Timeout, Silence: config.Silence, Log: config.Log, OnOutage: c.translator.memory.noteOutage,
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close ends background look-ups and idle connections. Call it after all other calls have returned.
func (c *Client) Close() {
	c.translator.hosts.close()
	c.conn.closeIdle()
}

// Before 0.11 Marathon reads only the first embed, and only in this spelling.
const (
	appsQuery = "embed=apps.tasks&embed=apps.deployments&embed=apps.readiness"
	appQuery  = "embed=app.tasks&embed=app.deployments&embed=app.readiness"
)

// Apps returns every app and pod, sorted by id. If no node lists the pods, it returns the apps alone.
func (c *Client) Apps(ctx context.Context) (reconcile.List, error) {
	return pastColdLeader(ctx, func(mayBeCold bool) (reconcile.List, error) { return c.readList(ctx, mayBeCold) })
}

func (c *Client) readList(ctx context.Context, mayBeCold bool) (list reconcile.List, err error) {
	// r is the last reading that has all the apps.
	var r *reading
	var refusal error
	err = c.conn.try(ctx, func(a attempt) error {
		apps, err := c.readApps(ctx, a, mayBeCold)
		if err != nil {
			return err
		}
		r = apps
		err = c.conn.get(ctx, a, request{path: "/v2/pods/::status", large: true}, func(body io.Reader) error {
			return r.addAll(ctx, body, decodePods)
		})
		if c.lacksPods(err) {
			refusal = err
			return nil
		}
		return err
	})
	if err != nil && (r == nil || ctx.Err() != nil || errors.Is(err, errNewLeader)) {
		return list, err
	}
	if r.nameless > 0 {
		c.log.Warn().Int("entries", r.nameless).Msg("Marathon lists entries with no id, so no app counts as deleted")
	}
	list.PodsError, list.MayHaveNoPods = cmp.Or(refusal, err), refusal != nil
	r.lacksPods = err != nil
	list.Apps, err = r.finishList(ctx)
	return list, err
}

func (c *Client) readApps(ctx context.Context, a attempt, mayBeCold bool) (r *reading, err error) {
	err = a.betweenChecks(func() error {
		r = c.translator.begin()
		r.isList, r.mayBeCold = true, mayBeCold
		return c.conn.get(ctx, a, request{path: "/v2/apps", query: appsQuery, large: true}, func(body io.Reader) error {
			r.digests = a.mayBeStale()
			return cmp.Or(r.addAll(ctx, body, decodeApps), r.suspect())
		})
	}, func() bool { return r.digest == 0 || r.digest != a.listed.Load() })
	if err == nil {
		a.listed.Store(r.digest)
	}
	return r, err
}

// lacksPods reports whether an error only means that there is no pods API: Marathon is older than
// 1.4, or a proxy hides it. That cannot be so if pods are being served.
func (c *Client) lacksPods(err error) bool {
	if !hasStatus(err, http.StatusNotFound, http.StatusForbidden, http.StatusMethodNotAllowed) {
		return false
	}
	return !slices.Contains(slices.Collect(maps.Values(c.translator.memory.served())), podKind)
}

// App returns one app or pod, or [reconcile.ErrNoApp].
func (c *Client) App(ctx context.Context, id string) (reconcile.App, error) {
	id = absolute(id)
	if strings.Trim(id, "/") == "" {
		return reconcile.App{}, reconcile.ErrNoApp
	}
	return pastColdLeader(ctx, func(mayBeCold bool) (reconcile.App, error) { return c.readApp(ctx, id, mayBeCold) })
}

func (c *Client) readApp(ctx context.Context, id string, mayBeCold bool) (reconcile.App, error) {
	r := c.translator.begin()
	r.mayBeCold = mayBeCold
	known := c.translator.memory.recall(id).kind
	var w *workload
	err := c.conn.try(ctx, func(a attempt) (err error) {
		if known == podKind {
			if w, err = c.getPod(ctx, a, id); w != nil || err != nil {
				return err
			}
		}
		w, err = c.getApp(ctx, a, id)
		if r.digests = a.mayBeStale(); w != nil || err != nil || known != unknownKind {
			return err
		}
		if w, err = c.getPod(ctx, a, id); c.lacksPods(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return reconcile.App{}, err
	}
	if w == nil {
		c.translator.memory.noteAbsent(id, r.number, known)
		return reconcile.App{}, reconcile.ErrNoApp
	}
	r.add(w)
	return only(r.finish(ctx))
}

// getApp returns nil if Marathon says that there is no such app.
func (c *Client) getApp(ctx context.Context, a attempt, id string) (w *workload, err error) {
	err = a.betweenChecks(func() error {
		w = nil
		return unlessAbsent(c.conn.get(ctx, a, request{path: "/v2/apps" + id, query: appQuery}, func(body io.Reader) (err error) {
			w, err = decodeApp(body, id)
			return err
		}), "App", id)
	}, func() bool { return w == nil || w.digest() != c.translator.memory.recall(id).digest })
	return w, err
}

// getPod returns nil if Marathon says that there is no such pod.
func (c *Client) getPod(ctx context.Context, a attempt, id string) (w *workload, err error) {
	err = c.conn.get(ctx, a, request{path: "/v2/pods" + id + "::status"}, func(body io.Reader) (err error) {
		w, err = decodePod(body, id)
		return err
	})
	return w, unlessAbsent(err, "Pod", id)
}

func (c *Client) fetchDefinition(ctx context.Context, w *workload, version time.Time) (older *workload, err error) {
	stamp := version.UTC().Format("2006-01-02T15:04:05.000Z")
	path := "/v2/apps" + w.id + "/versions/" + stamp
	if w.pod {
		path = "/v2/pods" + w.id + "::versions/" + stamp
	}
	// Marathon keeps only so many versions.
	err = c.conn.getOptional(ctx, path, func(body io.Reader) (err error) {
		older, err = decodeDefinition(body, w)
		return err
	})
	return older, err
}

// fetchDeployments returns nil, and not an empty list, if a proxy hides them. Tasks then wait for their deployment's end.
func (c *Client) fetchDeployments(ctx context.Context) (running []deploymentJSON, err error) {
	err = c.conn.getOptional(ctx, "/v2/deployments", func(body io.Reader) error {
		err := decodeWhole(body, &running)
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
func (i Info) IsBefore(major, minor int) bool { return isBefore(i.Version, major, minor) }

// GivesNotice reports whether Marathon announces a kill before it sends it, as it does from 1.8 on.
// One whose version is not known may.
func (i Info) GivesNotice() bool { return !i.IsBefore(1, 8) }

// isLossless reports whether Marathon is known to end the stream of a slow reader. Before 1.8 it drops events.
func (i Info) isLossless() bool { return i.Version != "" && !i.IsBefore(1, 8) }

// Info returns Marathon's version and leader.
func (c *Client) Info(ctx context.Context) (Info, error) {
	node, reply, err := c.conn.info(ctx)
	if err != nil {
		return Info{}, err
	}
	return Info{URL: node, Version: reply.Version, Leader: reply.Leader, ReportsKilling: slices.Contains(reply.Config.Features, "task_killing")}, nil
}
