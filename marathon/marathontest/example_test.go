package marathontest_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"

	"github.com/pacer/pacer/marathon/marathontest"
)

func Example() {
	cluster := marathontest.NewServer(marathontest.Options{Version: marathontest.Version1_4})
	defer cluster.Close()
	cluster.Put(marathontest.App{ID: "/web", Ports: []marathontest.Port{{Service: 10000}}})
	cluster.PutTask("/web", marathontest.Task{Host: "127.0.0.2", Ports: []int{31000}})

	for _, fault := range []marathontest.Fault{marathontest.NoFault, marathontest.NoLeader} {
		cluster.SetFault(fault)
		reply, err := http.Get(cluster.URL + "/v2/apps/web")
		if err != nil {
			log.Print(err)
			return
		}
		var body struct {
			App struct {
				Tasks []struct{ Host, State string }
			}
		}
		err = json.NewDecoder(reply.Body).Decode(&body)
		fmt.Println(reply.Status, err == nil, body.App.Tasks)
		_ = reply.Body.Close()
	}
	// Output:
	// 200 OK true [{127.0.0.2 TASK_RUNNING}]
	// 503 Service Unavailable false []
}
