package zkhealth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Ensemble says where ZooKeeper is, and how to talk to it.
type Ensemble struct {
	// Hosts are the members' client addresses, as host:port. A name may stand for several members.
	Hosts []string
	// Chroot is put in front of every path. It is empty, or begins with a slash.
	Chroot string
	// Logins are digest credentials. A session has the rights of all of them.
	Logins []Login
	// TLS is nil for clear text. Without a ServerName, each member is verified under its own name.
	TLS *tls.Config
	// Resolver is nil for the system's. Names are resolved anew for every connection.
	Resolver Resolver
}

// Login is a user's name and password.
type Login struct{ User, Password string }

const (
	defaultPort = "2181"
	maxHosts    = 255
	maxPath     = 1024
)

// ParseURL reads zk://[user:password@]host[:port][,host[:port]...][/chroot]. No error quotes
// the URL.
func ParseURL(text string) (Ensemble, error) {
	scheme, rest, _ := strings.Cut(trim(text), "://")
	if !strings.EqualFold(scheme, "zk") {
		return Ensemble{}, errors.New("not a ZooKeeper URL: write one like zk://zk1:2181,zk2:2181,zk3:2181/path")
	}
	var e Ensemble
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		if user == "" || strings.Contains(user, "/") {
			return Ensemble{}, errors.New(`the text before "@" is not user:password: write zk://user:password@host:2181/path`)
		}
		e.Logins = readings(Login{user, password})
		rest = rest[at+1:]
	}
	hosts, chroot, _ := strings.Cut(rest, "/")
	var err error
	if e.Hosts, err = ParseHosts(hosts); err != nil {
		return Ensemble{}, err
	}
	if e.Chroot, err = cleanPath(chroot); err != nil {
		return Ensemble{}, err
	}
	return e, nil
}

// readings returns a login as it is written in a URL and, if that differs, percent-decoded. Marathon
// takes it as it is written, and URLs at large are decoded. ZooKeeper accepts any digest login, and
// a wrong one only adds no rights, so both can be sent.
func readings(written Login) []Login {
	user, userErr := url.PathUnescape(written.User)
	password, passwordErr := url.PathUnescape(written.Password)
	decoded := Login{user, password}
	if userErr != nil || passwordErr != nil || decoded == written {
		return []Login{written}
	}
	return []Login{written, decoded}
}

// ParseHosts reads host[:port] addresses separated by commas or spaces, and drops repeats. The port
// defaults to 2181.
func ParseHosts(text string) ([]string, error) {
	fields := strings.FieldsFunc(trim(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(fields) == 0 || len(fields) > maxHosts {
		return nil, fmt.Errorf("%d ZooKeeper hosts: name between 1 and %d", len(fields), maxHosts)
	}
	var hosts []string
	for i, field := range fields {
		if !strings.Contains(field, ":") || strings.HasSuffix(field, "]") {
			field += ":" + defaultPort
		}
		host, ok := hostPort(field)
		if !ok {
			// The text may be a password whose "@" was forgotten.
			return nil, fmt.Errorf("ZooKeeper host %d is not an address: write it like zk1, zk1:2181 or [::1]:2181", i+1)
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}

// String returns the ensemble's URL without its credentials.
func (e Ensemble) String() string {
	return "zk://" + strings.Join(e.Hosts, ",") + e.Chroot
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// hostPort returns host:port in its one canonical spelling.
func hostPort(text string) (string, bool) {
	host, port, err := splitHost(text)
	if err != nil || port == 0 {
		return "", false
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		host = addr.Unmap().String()
	} else if len(host) > 254 || !namePattern.MatchString(host) {
		return "", false
	}
	return net.JoinHostPort(strings.ToLower(host), strconv.Itoa(int(port))), true
}

// cleanPath returns path with one slash before each name, so that the root is empty. It refuses dot
// names, which could otherwise be made to leave the chroot.
func cleanPath(path string) (string, error) {
	if len(path) > maxPath {
		return "", fmt.Errorf("the ZooKeeper path is longer than %d bytes: shorten it", maxPath)
	}
	if !utf8.ValidString(path) || strings.ContainsFunc(path, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return "", errors.New("the ZooKeeper path holds a character that cannot be printed: remove it")
	}
	var clean strings.Builder
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case name == "":
		case name != strings.TrimSpace(name):
			return "", errors.New("the ZooKeeper path has a space at the edge of a name: remove it")
		case name == "." || name == "..":
			return "", errors.New(`a ZooKeeper path cannot hold "." or "..": write it out in full`)
		default:
			clean.WriteString("/" + name)
		}
	}
	return clean.String(), nil
}

// trim drops the space and the byte-order mark that editors leave around text.
func trim(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
}

// FindMarathon returns the host:port of each Marathon that stands for election under the ensemble's
// chroot, the leader first. It uses a session of its own, and closes it.
func (e Ensemble) FindMarathon(ctx context.Context) ([]string, error) {
	conn := e.Connect()
	defer conn.Close()
	// Marathon elects with Curator from 1.3 on, and did so with Twitter's library before.
	for _, election := range []string{"/leader-curator", "/leader"} {
		nodes, err := conn.List(ctx, election)
		if err != nil {
			return nil, err
		}
		if hosts := candidates(nodes); len(hosts) > 0 {
			return hosts, nil
		}
	}
	return nil, fmt.Errorf("no Marathon is registered at %s: use the path of Marathon's own --zk flag, usually /marathon, and check that it runs with --ha", e)
}

// The pattern leaves out the "member_-" markers with which Marathon 1.3 keeps older ones from winning.
var candidatePattern = regexp.MustCompile(`(^member_|latch-)[0-9]{10}$`)

func candidates(nodes []Node) []string {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node Node) bool { return !candidatePattern.MatchString(node.Name) })
	sequence := func(node Node) string { return node.Name[len(node.Name)-10:] }
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(sequence(a), sequence(b)) })

	var hosts []string
	seen := map[string]bool{}
	for _, node := range nodes {
		if host, ok := hostPort(trim(string(node.Data))); ok && !seen[host] {
			hosts, seen[host] = append(hosts, host), true
		}
	}
	return hosts
}
