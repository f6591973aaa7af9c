# A tag such as v0.2.0 publishes REGISTRY/OWNER/waystation:0.2.0 and oci://REGISTRY/OWNER/charts/waystation, and a
# GitHub release with the binaries, their SBOMs, the chart and their checksums. The image, its SBOMs, the chart and the
# checksums are signed with this workflow's identity, so there is no key to keep.
#
# REGISTRY is a repository variable that holds the registry's host. GitHub's own registry needs nothing more. For
# another, also set the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

# Naming the shell turns on pipefail.
defaults:
  run: {shell: bash}

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      prefix: ${{ steps.names.outputs.prefix }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - id: names
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to the host of a container registry}"
          version=${GITHUB_REF_NAME#v}
          if [[ $(yq .appVersion charts/waystation/Chart.yaml) != "$version" ]]; then
            echo "::error::Set the version in Cargo.toml and Chart.yaml to $version before tagging"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "prefix=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  test:
    needs: names
    uses: ./.github/workflows/test.yaml

  image:
    needs: [names, test]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.prefix }}/waystation:${{ needs.names.outputs.version }}-${{ matrix.arch }}
      ASSET: waystation-${{ needs.names.outputs.version }}-linux-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: make image IMAGE="$IMAGE" CONTAINER_ENGINE=docker
      - run: docker run --rm "$IMAGE" --version
      - name: Pack the image's binary
        run: |
          container=$(docker create "$IMAGE")
          docker cp "$container:/usr/local/bin/waystation" waystation
          ./waystation --version
          mkdir dist
          tar --owner=0 --group=0 -czf "dist/$ASSET.tar.gz" waystation
      - id: syft
        uses: anchore/sbom-action/download-syft@v0.24.3
      - name: List the image's crates and Debian packages in an SBOM
        env:
          SYFT: ${{ steps.syft.outputs.cmd }}
        run: |
          "$SYFT" scan "docker:$IMAGE" --output "spdx-json=dist/$ASSET.spdx.json"
          # Syft also succeeds when it finds nothing.
          grep -q pkg:cargo/tokio@ "dist/$ASSET.spdx.json"
          grep -q pkg:deb/debian/libc6@ "dist/$ASSET.spdx.json"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: dist
          if-no-files-found: error
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - run: docker push "$IMAGE"

  publish:
    needs: [names, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
      # Cosign signs with this token. The jobs that run the dependencies' code do not get it.
      id-token: write
    env:
      PREFIX: ${{ needs.names.outputs.prefix }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {pattern: "dist-*", path: dist, merge-multiple: true}
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Join the architectures under one tag
        run: |
          image=$PREFIX/waystation:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Sign the image, and attach each architecture's SBOM
        run: |
          image=$PREFIX/waystation
          digest_of() { docker buildx imagetools inspect "$image:$1" --format '{{json .Manifest}}' | jq -er .digest; }
          digest=$(digest_of "$VERSION")
          cosign sign --yes --recursive "$image@$digest"
          for arch in amd64 arm64; do
            digest=$(digest_of "$VERSION-$arch")
            cosign attest --yes --type spdxjson --predicate "dist/waystation-$VERSION-linux-$arch.spdx.json" "$image@$digest"
          done
      - name: Publish and sign the chart, pointing at that image
        run: |
          sed -i "s|^  repository: waystation$|  repository: $PREFIX/waystation|" charts/waystation/values.yaml
          helm package charts/waystation --version "$VERSION" --destination dist
          helm push "dist/waystation-$VERSION.tgz" "oci://$PREFIX/charts" 2>&1 | tee pushed.txt
          digest=$(sed -n 's/^Digest: //p' pushed.txt)
          cosign sign --yes "$PREFIX/charts/waystation@$digest"
      - name: Sign the files' checksums
        working-directory: dist
        run: |
          sha256sum waystation-* >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          prerelease=false
          if [[ $VERSION == *-* ]]; then prerelease=true; fi
          changelog=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --prerelease="$prerelease" --title "Waystation $VERSION" \
            --notes "The image is \`$PREFIX/waystation:$VERSION\`. Read [the changelog]($changelog) before you upgrade."
