package zkhealth_test

import (
	"fmt"

	"github.com/pacer/pacer/zkhealth"
)

func ExampleParseURL() {
	ensemble, err := zkhealth.ParseURL("zk://pacer:secret@zk1,zk2:2182/marathon")
	fmt.Println(ensemble, err)
	// Output: zk://zk1:2181,zk2:2182/marathon <nil>
}

func ExampleQuorum() {
	// Members come from Ensemble.Probe. One that follows is proof enough.
	fmt.Println(zkhealth.Quorum([]zkhealth.Member{
		{Host: "zk1:2181", State: zkhealth.TimedOut},
		{Host: "zk2:2181", State: zkhealth.Follower},
		{Host: "zk3:2181", State: zkhealth.Refused},
	}))
	// Output: yes
}
