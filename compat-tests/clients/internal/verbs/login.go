package verbs

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
)

// How to log in. Mechanism is empty if the broker has neither TLS nor SASL.
var (
	Mechanism = os.Getenv("DRIVER_MECHANISM")
	User      = os.Getenv("DRIVER_USER")
	Password  = os.Getenv("DRIVER_PASSWORD")
)

// TLS trusts the broker's authority. It is nil if there is no Mechanism.
func TLS() *tls.Config {
	if Mechanism == "" {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(Must(os.ReadFile(os.Getenv("DRIVER_CA_FILE")))) {
		log.Panic("DRIVER_CA_FILE holds no certificate")
	}
	return &tls.Config{RootCAs: roots}
}
