package layout

import "time"

// SweepNow removes all that only an HAProxy which is starting could need.
func SweepNow(dir string) { sweep(dir, time.Now(), nil) }
