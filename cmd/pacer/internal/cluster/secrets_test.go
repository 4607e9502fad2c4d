package cluster

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

func TestJoinedWindowsFilesServeAsAuthorityAndClientCertificate(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	var joined []byte
	for _, block := range []pem.Block{{Type: "PRIVATE KEY", Bytes: key}, {Type: "CERTIFICATE", Bytes: server.Certificate().Raw}} {
		joined = append(joined, "\ufeff"+string(pem.EncodeToMemory(&block))...)
	}
	file := filepath.Join(t.TempDir(), "joined.pem")
	err = os.WriteFile(file, joined, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	_, err = tlsConfig(file, file, "")
	if err != nil {
		t.Error(err)
	}
}
