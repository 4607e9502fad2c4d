package layout

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAnHAProxyOfAThirdUserCanReadTheSecrets(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file to another user")
	}
	const user, group = 4242, 4343
	dir := t.TempDir()
	socket, saved := filepath.Join(dir, "admin.sock"), filepath.Join(dir, stateDir, "sets.map")
	s := &sources{own: []*ownFile{{name: configFile, text: "global\n    stats socket '" + socket + "' mode 660\n"}}, access: accessIn(dir)}
	for _, step := range []struct {
		what   string
		change func() error
		want   access
	}{
		{"no socket", func() error { return os.Mkdir(filepath.Dir(saved), 0o700) }, access{forOwner, -1, -1}},
		{"root's socket", func() error { return os.WriteFile(socket, nil, 0o660) }, access{forOwner, -1, -1}},
		{"a third user's socket", func() error { return os.Chown(socket, user, group) }, access{forGroup, -1, group}},
		{"a save for that user", func() error { return access{forGroup, -1, group}.replace(saved, nil) }, access{forGroup, -1, group}},
		{"that save alone", func() error { return os.Remove(socket) }, access{forGroup, -1, group}},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if got := s.accessToSecrets(dir, "sets.map"); got != step.want {
			t.Errorf("with %s: got %+v, want %+v", step.what, got, step.want)
		}
	}
}
