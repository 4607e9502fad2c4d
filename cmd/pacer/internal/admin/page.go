package admin

import (
	"embed"
	"net/http"
)

//go:embed page
var page embed.FS

func (s *server) mountPage() {
	s.routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	s.routes.Handle("GET /page/{file}", http.FileServerFS(page))
}
