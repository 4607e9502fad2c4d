module github.com/pacer/pacer

go 1.26.0
