package reconcile

import (
	"context"
	"time"
)

// maxHeadStart is how old a read of HAProxy may be and still count as the pass's own.
const maxHeadStart = 50 * time.Millisecond

// headStart is the first half of a pass, made while the source is still being asked about the app.
type headStart struct {
	session Session
	// scope names the services whose servers have been read.
	scope []string
	at    time.Time
}

// startAhead leaves any failure for the pass itself to meet.
func (s *syncer) startAhead(ctx context.Context, services []string) {
	s.dropHeadStart()
	session, err := s.target.Connect(ctx)
	if err != nil {
		return
	}
	scope := widen(s.desired, s.observed, services)
	if s.readServers(ctx, session, scope) != nil {
		_ = session.Close()
		return
	}
	s.ahead = headStart{session, scope, time.Now()}
}

// connect returns the head start if it is fresh, or else one that has read nothing.
func (s *syncer) connect(ctx context.Context) (headStart, error) {
	if ahead := s.ahead; ahead.session != nil && s.observed != nil && time.Since(ahead.at) < maxHeadStart {
		s.ahead = headStart{}
		return ahead, nil
	}
	s.dropHeadStart()
	session, err := s.target.Connect(ctx)
	return headStart{session: session}, err
}

func (s *syncer) dropHeadStart() {
	if s.ahead.session != nil {
		_ = s.ahead.session.Close()
	}
	s.ahead = headStart{}
}
