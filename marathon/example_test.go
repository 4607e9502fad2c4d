package marathon_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/marathontest"
)

func ExampleClient() {
	cluster := marathontest.NewServer(marathontest.Options{})
	defer cluster.Close()
	cluster.Put(marathontest.App{
		ID:     "/shop/web",
		Labels: map[string]string{"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": "shop.example.com"},
		Ports:  []marathontest.Port{{Service: 10000}},
		Tasks:  []marathontest.Task{{Host: "127.0.0.2", Ports: []int{31000}}},
	})

	client, err := marathon.New(marathon.Config{URLs: cluster.URLs})
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close()
	list, err := client.Apps(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	service := list.Apps[0].Services[0]
	fmt.Println(service.Name, service.Routes)
	fmt.Println(service.Tasks[0].Addr, service.Tasks[0].State)
	// Output:
	// shop_web_10000 [host shop.example.com/ port 10000 app id /shop/web]
	// 127.0.0.2:31000 serving
}

func ExampleSaved() {
	const reply = `{"apps": [{"id": "/db", "ports": [5432], "labels": {"HAPROXY_GROUP": "internal"}}]}`
	source, err := marathon.Saved("apps.json", strings.NewReader(reply), marathon.Options{Groups: []string{"internal"}})
	if err != nil {
		log.Fatal(err)
	}
	app, err := source.App(context.Background(), "/db")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(app.Services[0].Name, app.Services[0].Profile)
	// Output: db_5432 tcp-roundrobin
}
