package policy

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// A version is trusted whole only if the authority has every certificate that it had, and always if none was ever removed.
func TestAVersionIsTrustedAsFarAsItsCertificatesRemain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table Setting
		var history [][]byte
		hasLostAny := false
		versionOf := func(content []byte) Version { return VersionOf(string(content)) }
		keeps := func(now, earlier []byte) bool {
			return !slices.ContainsFunc(earlier, func(c byte) bool { return !slices.Contains(now, c) })
		}
		for range rapid.IntRange(1, 3*maxAge).Draw(t, "changes") {
			content := rapid.SliceOfNDistinct(rapid.ByteMax(5), 1, 6, rapid.ID).Draw(t, "certificates")
			trust := Trust{Version: versionOf(content), Fingerprints: slices.Collect(slices.Chunk(content, 1))}
			table = Setting{Members: trust.Table(table)}
			if again := trust.Table(table); !slices.Equal(again, table.Members) || len(again) > 2*maxAge+2+len(content) {
				t.Fatalf("%q becomes %q", table.Members, again)
			}
			history = append(history, content)
			hasLostAny = hasLostAny || slices.ContainsFunc(history, func(earlier []byte) bool { return !keeps(content, earlier) })
			for i, earlier := range history {
				isWhole := versionOf(earlier).IsTrustedBy(table)
				if isWhole && !keeps(content, earlier) {
					t.Fatalf("%v is trusted under %v", earlier, content)
				}
				if isRecent := len(history)-i <= maxAge; !isWhole && isRecent && !hasLostAny {
					t.Fatalf("%v is not trusted under %v", earlier, content)
				}
			}
		}
	})
}
