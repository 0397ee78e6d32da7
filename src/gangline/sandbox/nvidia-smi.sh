#!/bin/sh
# A stand-in for nvidia-smi, which the fake device plugin mounts into its pods.
model= mib=
fields= header=yes unit=" MiB"
for argument; do
    case $argument in
    --query-gpu=*) fields=$(echo "${argument#*=}" | tr , ' ') ;;
    --format=*)
        case $argument in *noheader*) header= ;; esac
        case $argument in *nounits*) unit= ;; esac
        ;;
    esac
done

[ -n "$fields" ] && [ -n "$header" ] && echo "$fields" | sed 's/ /, /g'
index=0
for uuid in $(echo "$NVIDIA_VISIBLE_DEVICES" | tr , ' '); do
    row=
    for field in $fields; do
        case $field in
        index) value=$index ;;
        uuid | gpu_uuid) value=$uuid ;;
        name | gpu_name) value=$model ;;
        memory.total | memory.free) value=$mib$unit ;;
        memory.used) value=0$unit ;;
        *) value="[N/A]" ;;
        esac
        row="${row:+$row, }$value"
    done
    echo "${row:-GPU $index: $model (UUID: $uuid)}"
    index=$((index + 1))
done
