package layout

import (
	"cmp"

	"github.com/pacer/pacer/reconcile/internal/sorted"
)

// block is a piece of a file, such as a backend's section or an entry's value.
type block struct{ key, text string }

func compareBlocks(a, b block) int { return cmp.Compare(a.key, b.key) }

// blocks are those of one file, in order of key.
type blocks struct{ sorted.Set[block] }

// get returns "" if there is no such block.
func (b *blocks) get(key string) string {
	for found := range b.From(block{key: key}, compareBlocks) {
		if found.key == key {
			return found.text
		}
		break
	}
	return ""
}

// set removes the block if text is empty.
func (b *blocks) set(key, text string) (isChanged bool) {
	if b.get(key) == text {
		return false
	}
	b.Set = b.Without(block{key: key}, compareBlocks)
	if text != "" {
		b.Set = b.With(block{key, text}, compareBlocks)
	}
	return true
}

// replace takes over all the blocks that there are now, and returns the keys that have changed.
func (b *blocks) replace(all []block) (changed []string) {
	last := *b
	b.Set = sorted.Of(all, compareBlocks)
	for _, now := range all {
		if last.get(now.key) != now.text {
			changed = append(changed, now.key)
		}
	}
	for key := range last.keys {
		if b.get(key) == "" {
			changed = append(changed, key)
		}
	}
	return changed
}

func (b *blocks) keys(yield func(string) bool) {
	for block := range b.All {
		if !yield(block.key) {
			return
		}
	}
}
