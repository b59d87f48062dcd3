// Package together tests how the features meet: tenants, the catalog, quotas, approval,
// downstream tokens, results and Redis, all switched on, on two replicas.
package together
