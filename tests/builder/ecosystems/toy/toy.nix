# Toy packages. Each is one file, which goes into the root as it is.
{ lock, download, ... }:
{
  placements = map (artifact: { source = download artifact; inherit (artifact) target; }) (lock.toy.artifacts or [ ]);
}
